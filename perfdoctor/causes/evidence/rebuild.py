"""The command that installs an engine again with the GPU backend of this machine."""

import re
import shlex
from dataclasses import replace
from pathlib import PurePosixPath, PureWindowsPath

from perfdoctor.causes.evidence.builds import upstream_build
from perfdoctor.record.facts import EngineKind, Facts
from perfdoctor.record.host import Gpu, Host
from perfdoctor.settings.descriptions import about

_VENDOR_BACKENDS = {"nvidia": "CUDA", "amd": "ROCm", "apple": "Metal", "intel": "Vulkan"}
# Each backend's CMake option, by the first build and the first release of the binding that took it.
_OPTIONS: dict[str, list[tuple[int, tuple[int, ...], str]]] = {
    "CUDA": [(3243, (0, 2, 80), "GGML_CUDA"), (2529, (0, 2, 58), "LLAMA_CUDA"), (0, (), "LLAMA_CUBLAS")],
    "ROCm": [(4080, (0, 3, 2), "GGML_HIP"), (3243, (0, 2, 80), "GGML_HIPBLAS"), (0, (), "LLAMA_HIPBLAS")],
    "Metal": [(3243, (0, 2, 80), "GGML_METAL"), (0, (), "LLAMA_METAL")],
    "Vulkan": [(3243, (0, 2, 80), "GGML_VULKAN"), (0, (), "LLAMA_VULKAN")],
    "SYCL": [(3243, (0, 2, 80), "GGML_SYCL"), (0, (), "LLAMA_SYCL")],
}


def reinstall_command(
    engine: EngineKind,
    facts: Facts,
    host: Host | None,
    python: str | None = None,
    compiler: str | None = None,
    *,
    backend: str | None = None,
    options: tuple[str, ...] = (),
) -> str:
    """`compiler` is the path of nvcc or hipcc. `options` are further CMake arguments."""
    backend = backend or wanted_backend(facts, host)
    windows = (host.system if host else facts.platform) == "windows"
    binding = about(engine).is_binding
    # Without its version, the binding is installed at its newest, whatever build the old one held.
    arguments = [*_backend_arguments(backend, replace(facts, build=None) if binding else facts, host), *options]
    variables = _compiler_variables(backend, compiler, windows)
    if binding:
        variables["CMAKE_ARGS"] = " ".join(arguments)
        # A pinned version keeps the option's spelling right, and changes one thing only.
        package = f"llama-cpp-python=={facts.binding_version}" if _release(facts) else "llama-cpp-python"
        steps = [pip_install(f"--no-binary llama-cpp-python {package}", facts, host, python)]
    else:
        configure = " ".join(["cmake -B build", *(_quoted(argument, windows) for argument in arguments)])
        steps = [configure, "cmake --build build --config Release -j 4"]
    if windows:
        return "; ".join([*(f"$Env:{name} = {_powershell(value)}" for name, value in variables.items()), *steps])
    return "".join(f"{name}={shlex.quote(value)} " for name, value in variables.items()) + " && ".join(steps)


def pip_install(words: str, facts: Facts, host: Host | None, python: str | None) -> str:
    windows = (host.system if host else facts.platform) == "windows"
    python = python or _interpreter(facts)
    program = _quoted(python, windows)
    program = f"& {program}" if windows and program != python else program
    return f"{program} -m pip install --force-reinstall --no-cache-dir {words}"


def wanted_backend(facts: Facts, host: Host | None) -> str | None:
    """None on a machine with no GPU. A log that names none gets CUDA, the commonest."""
    if host:
        gpu = best_gpu(host)
        if gpu and gpu.vendor == "amd" and (gpu.integrated or host.system == "windows"):
            return "Vulkan"
        return _VENDOR_BACKENDS.get(gpu.vendor) if gpu else None
    named = [name for name in (*(device.backend for device in facts.devices), *facts.backends) if name in _OPTIONS]
    return named[0] if named else "Metal" if facts.platform == "macos" else "CUDA"


def best_gpu(host: Host) -> Gpu | None:
    return max(host.gpus, key=lambda gpu: (not gpu.integrated, gpu.memory_mib or 0), default=None)


def _backend_arguments(backend: str | None, facts: Facts, host: Host | None) -> list[str]:
    if backend not in _OPTIONS:
        return []
    release = _release(facts)
    build = upstream_build(facts)
    option = next(
        name
        for first_build, first_release, name in _OPTIONS[backend]
        if (release >= first_release if release else build is None or build >= first_build)
    )
    known = sorted({gpu.architecture for gpu in (host.gpus if host else []) if gpu.architecture})
    capabilities = [name.replace(".", "") for name in known if re.fullmatch(r"\d+\.\d", name)]
    targets = [name for name in known if re.fullmatch(r"gfx\w+", name)]
    if backend == "CUDA" and capabilities:
        return [f"-D{option}=on", f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(capabilities)}"]
    if backend == "ROCm" and targets:
        return [f"-D{option}=on", f"-DAMDGPU_TARGETS={';'.join(targets)}"]
    return [f"-D{option}=on"]


def _compiler_variables(backend: str | None, compiler: str | None, windows: bool) -> dict[str, str]:
    if compiler and backend == "CUDA":
        return {"CUDACXX": compiler}
    if compiler and backend == "ROCm":
        # CMake refuses the hipcc wrapper as a compiler, and wants the clang of the same installation.
        root = (PureWindowsPath if windows else PurePosixPath)(compiler).parent.parent
        return {} if str(root) == "/usr" else {"HIPCXX": str(root / "llvm/bin/clang"), "HIP_PATH": str(root)}
    return {}


def _interpreter(facts: Facts) -> str:
    """The Python of the environment that the binding's library lies in."""
    library = facts.library or ""
    for folder, program in (("/lib/python", "/bin/python"), ("\\Lib\\site-packages", "\\Scripts\\python.exe")):
        prefix, found, _ = library.partition(folder)
        if found and not prefix.endswith(("/.local", "/usr/local")) and ("/" in program or "venv" in prefix):
            return prefix + program
    return "python"


def _release(facts: Facts) -> tuple[int, ...]:
    version = facts.binding_version or ""
    return tuple(map(int, version.split("."))) if re.fullmatch(r"\d{1,4}(\.\d{1,4}){2}", version) else ()


def _quoted(word: str, windows: bool) -> str:
    if not windows:
        return shlex.quote(word)
    return word if re.fullmatch(r"[\w.:\\/=-]+", word) else _powershell(word)


def _powershell(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
