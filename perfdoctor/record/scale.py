"""How many tokens a model makes of the words that prompts are written in."""

from dataclasses import dataclass

# So many words that follow each other in a list, and the tokens that they take together.
Stretch = tuple[int, int]


@dataclass(frozen=True)
class Scale:
    """Numbers only, so that a report can carry it."""

    filler: tuple[Stretch, ...]  # of the filler's words, from the first; words past the last stretch are not used
    ending: tuple[Stretch, ...]  # of the words that end a prompt
    added: int = 0  # tokens that the engine puts around any text, such as the beginning-of-text token
    template: int = 0  # further tokens around a chat's messages, or around a text that is ranked
    turn: int = 0  # tokens around the answer and the message that each later turn of a conversation adds
