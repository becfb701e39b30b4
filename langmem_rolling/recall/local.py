"""`"local"` and `"local-multilingual"`: small embedders on the CPU, with no key and no PyTorch."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings

from langmem_rolling._internal.forks import new_lock
from langmem_rolling.errors import MissingExtraError
from langmem_rolling.messages.text import encodable

MODELS = {
    "local": "Xenova/all-MiniLM-L6-v2",
    "local-multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
"""The repository on Hugging Face's hub that each option's ONNX file comes from."""

_PACKAGES = ("huggingface_hub", "onnxruntime", "tokenizers")
_TOKENS = 256
_BATCH = 8


class LocalEmbeddings(Embeddings):
    """One of `MODELS`. Its first use fetches it into Hugging Face's cache."""

    def __init__(self, option: str = "local") -> None:
        self.model, self.is_multilingual = MODELS[option], option != "local"
        if not all(map(find_spec, _PACKAGES)):
            raise MissingExtraError(f'embeddings="{option}"', "local")
        self._loading = new_lock()
        self._loaded: tuple[Any, Any] | None = None

    @property
    def is_loaded(self) -> bool:
        return self._loaded is not None

    def split(self, text: str) -> list[str]:
        """Return a text in parts that the model reads to their ends."""
        if len(self._load()[0].encode(text).ids) < _TOKENS or len(text) < 2:
            return [text]
        half = len(text) // 2
        cut = text.rfind(" ", half // 2, half) + 1 or half
        return [*self.split(text[:cut]), *self.split(text[cut:])]

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        tokenizer, network = self._load()
        encoded = [tokenizer.encode(encodable(text)).ids for text in texts]
        vectors: list[list[float]] = [[] for _ in texts]
        # Texts of like length go together, since padding costs as much as words do.
        order = sorted(range(len(texts)), key=lambda index: len(encoded[index]))
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            ids = np.zeros((len(batch), len(encoded[batch[-1]])), np.int64)
            mask = np.zeros_like(ids)
            for row, index in enumerate(batch):
                ids[row, : len(encoded[index])] = encoded[index]
                mask[row, : len(encoded[index])] = 1
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            inputs = {given.name: inputs[given.name] for given in network.get_inputs()}
            sums = (network.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
            for index, vector in zip(batch, sums, strict=True):
                vectors[index] = (vector / np.linalg.norm(vector)).tolist()
        return vectors

    def _load(self) -> tuple[Any, Any]:
        with self._loading:
            if self._loaded is None:
                import onnxruntime  # type: ignore[import-untyped]
                from tokenizers import Tokenizer, Truncation

                onnxruntime.disable_telemetry_events()
                tokenizer = Tokenizer.from_file(self._fetch("tokenizer.json"))
                tokenizer.padding, tokenizer.truncation = None, Truncation(_TOKENS)
                options = onnxruntime.SessionOptions()
                # Idle threads would otherwise spin, and take the CPU from the rest of the turn.
                options.add_session_config_entry("session.intra_op.allow_spinning", "0")
                network = onnxruntime.InferenceSession(
                    self._fetch("onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
                )
                self._loaded = tokenizer.compile(), network
            return self._loaded

    def _fetch(self, name: str) -> str:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        # Once the files are there, no connection is opened.
        cached = try_to_load_from_cache(self.model, name)
        return cached if isinstance(cached, str) else str(hf_hub_download(self.model, name))
