"""This module detects that a server dropped part of a prompt that did not fit, and answered the rest."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from headway.core.failures import FailureKind
from headway.models.bodies import likely_tokens_in
from headway.models.prices import Tokens
from headway.models.relay.json_body import BadRequest, decoded, raw_json
from headway.models.relay.messages import Request, Transport
from headway.models.request import Message, ModelError, text_of

_SMALLEST_DEFAULT_CONTEXT = 2048
# A server that cuts a prompt keeps a few tokens more or fewer than its context, or than half of it.
_CUT_SLACK = 8
_OLLAMA_ADVICE = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or shorten the prompt."


def messages_in(body: Mapping[str, Any]) -> list[Message]:
    """Return the role and text of each message in a request of any API."""
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    given = body.get("messages") or body.get("input")
    return [
        {"role": message.get("role"), "content": text_of(message.get("content"))}
        for message in [*system, *(given if isinstance(given, list) else ())]
        if isinstance(message, Mapping)
    ]


def check_token_count(body: Mapping[str, Any], tokens: Tokens | None, *, from_ollama: bool) -> None:
    """Raise if the server counted just the size of a context, and the prompt is clearly longer.

    A low count alone proves nothing, since some servers leave cached tokens out of it.
    """
    if tokens is None or tokens.cache_read or tokens.cache_write or not _is_context_size(tokens.input):
        return
    text = "\n".join(message["content"] for message in messages_in(body))
    likely = likely_tokens_in(text)
    if tokens.input + _CUT_SLACK < (likely if from_ollama else likely // 2):
        advice = _OLLAMA_ADVICE if from_ollama else "Give the model a larger context, or shorten the prompt."
        message = f"The server read only {tokens.input:,} tokens of a prompt of about {likely:,}. {advice}"
        raise ModelError.of_kind(FailureKind.CONTEXT_LENGTH, message)


def _is_context_size(tokens: int) -> bool:
    power_of_two: int = 1 << max((tokens + _CUT_SLACK).bit_length() - 1, 0)
    return power_of_two >= _SMALLEST_DEFAULT_CONTEXT and tokens - power_of_two <= _CUT_SLACK


class OllamaContext:
    """This asks Ollama's own API whether a request fits, since its compatible APIs cut prompts silently.

    A server that has only the compatible API gives no answer, and then nothing is raised.
    """

    def __init__(self, transport: Transport, request: Request, body: Mapping[str, Any]) -> None:
        self._transport = transport
        self._like = replace(request, base_url=request.base_url.removesuffix("/v1"))
        self._model = str(body.get("model"))
        self._body = body
        self.prompt_fits = False
        """This is true once Ollama has shown that it reads the whole prompt."""

    @cached_property
    def _bytes(self) -> int:
        return sum(len(message["content"].encode(errors="replace")) for message in messages_in(self._body))

    async def check_before(self) -> None:
        """Refuse a prompt that does not fit, before time is spent on an answer to part of it."""
        # Ollama's cloud models always run with their full context, and a trial there would be billed.
        if self._bytes <= _SMALLEST_DEFAULT_CONTEXT or self._model.endswith((":cloud", "-cloud")):
            return
        # No token is shorter than a byte, so a prompt with fewer bytes than the context needs no trial.
        if (size := await self._loaded_size()) is None or self._bytes >= size:
            await self._try_prompt(size)

    async def check_after(self, tokens: Tokens | None) -> None:
        """Raise if the context filled during the reply, since Ollama then drops part of the prompt."""
        if (size := await self._loaded_size()) is None:
            return
        if tokens is not None and tokens.input + tokens.output > size:
            message = (
                f"The prompt and the reply did not fit in Ollama's context of {size:,} tokens, so it "
                f"dropped part of the prompt. {_OLLAMA_ADVICE}"
            )
            raise ModelError.of_kind(FailureKind.CONTEXT_LENGTH, message)
        self.prompt_fits = self.prompt_fits or self._bytes < size
        if not self.prompt_fits:
            await self._try_prompt(size)

    async def _try_prompt(self, size: int | None) -> None:
        # Ollama caches the prompt that it reads here, so the real request does not read it again.
        trial = {
            "model": self._model,
            "messages": messages_in(self._body),
            "stream": False,
            "truncate": False,
        }
        answer = await self._request("POST", "/api/chat", {**trial, "options": {"num_predict": 1}})
        error = str(answer.get("error"))
        if "exceed" in error and "context" in error:
            context = f"context of {size:,} tokens" if size else "context"
            message = f"The prompt does not fit in Ollama's {context}. {_OLLAMA_ADVICE}"
            raise ModelError.of_kind(FailureKind.CONTEXT_LENGTH, message)
        # Releases that ignore `truncate` cut the trial too, and so count a whole context.
        if isinstance(counted := answer.get("prompt_eval_count"), int):
            self.prompt_fits = counted < size if size else not _is_context_size(counted)

    async def _loaded_size(self) -> int | None:
        names = (self._model.lower(), f"{self._model.lower()}:latest")
        for loaded in (await self._request("GET", "/api/ps")).get("models") or ():
            if str(loaded.get("name")).lower() in names:
                return int(loaded.get("context_length") or 0) or None
        return None

    async def _request(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        """Return the JSON object that came back, whatever the status. Connection errors are raised."""
        data = b"" if body is None else bytes(raw_json(body))
        async with self._transport(replace(self._like, method=method, path=path, body=data)) as response:
            assert response.chunks is not None
            received = b"".join([chunk async for chunk in response.chunks])
        try:
            answer = decoded(received)
        except BadRequest:
            return {}
        return answer if isinstance(answer, dict) else {}
