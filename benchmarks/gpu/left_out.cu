// Stands in for the kernels that source.py takes out of llama.cpp's build; it appends their lines to this file.
// Python loads a library only if every symbol is defined, so each is defined here, and aborts if it is ever called.
#include "common.cuh"

#define LEFT_OUT { GGML_ABORT("the trial's build leaves this kernel out: %s", __PRETTY_FUNCTION__); }

using context = ggml_backend_cuda_context;
struct mmq_args;

template <ggml_type, ggml_prec> void mul_mat_q_case(context &, const mmq_args &, cudaStream_t) LEFT_OUT
template <int, int, int, int> void ggml_cuda_flash_attn_ext_mma_f16_case(context &, ggml_tensor *) LEFT_OUT
template <int, int> void ggml_cuda_flash_attn_ext_tile_case(context &, ggml_tensor *) LEFT_OUT

#define MMQ(...) template void mul_mat_q_case<__VA_ARGS__>(context &, const mmq_args &, cudaStream_t)
#define DECL_MMQ_CASE(type) MMQ(type, GGML_PREC_Q8)
#define DECL_MMQ_CASE_W4A4(type) MMQ(type, GGML_PREC_Q4)
#define DECL_FATTN_MMA_F16_CASE(...) template void ggml_cuda_flash_attn_ext_mma_f16_case<__VA_ARGS__>(context &, ggml_tensor *)
#define DECL_FATTN_TILE_CASE(...) template void ggml_cuda_flash_attn_ext_tile_case<__VA_ARGS__>(context &, ggml_tensor *)

