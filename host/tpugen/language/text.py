"""Turns text into tokens, and tokens into text. This is all that the host has to do."""

from collections.abc import Callable, Sequence

from tpugen.compiler.frontends.language.files import Files, extra
from tpugen.spec.errors import InputError

TOKENIZER, GENERATION = "tokenizer.json", "generation_config.json"


class Vocabulary:
    """Wraps a model's tokeniser. `endings` are the tokens with which the model ends a text."""

    def __init__(self, files: Files, size: int) -> None:
        self._model, self._size, path = files.name, size, files.require(TOKENIZER)
        tokenizers = extra("tokenizers")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(path).compile()
        except ValueError as error:
            raise InputError(f"{TOKENIZER} of {files.name} cannot be read: {error}") from None
        settings = files.object_in(GENERATION if files.find(GENERATION) else files.config)
        ending = settings.get("eos_token_id")
        self.endings = ending if isinstance(ending, list) else [ending]

    def tokens_of(self, prompt: str) -> list[int]:
        try:
            prompt.encode()
        except UnicodeEncodeError:
            raise InputError("the prompt is not text in UTF-8") from None
        tokens = self._tokenizer.encode(prompt, padding=None, truncation=None).ids
        if not tokens:
            raise InputError("the prompt is empty; give some text to continue")
        if max(tokens) >= self._size:
            raise InputError(
                f"the prompt has token {max(tokens):,}, and {self._model} has only {self._size:,}; "
                f"its {TOKENIZER} is another model's"
            )
        return tokens

    def reader(self, prompt: Sequence[int]) -> Callable[[int], str]:
        """Returns a function that decodes the tokens after the prompt, one at a time.

        For each token, the function gives the characters that the token completes.
        """
        stream = self._tokenizer.decode_stream(prompt, skip_special_tokens=True)
        return lambda token: stream.step(token) or ""
