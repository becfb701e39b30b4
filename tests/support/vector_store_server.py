"""A loopback server for OpenAI's files and vector stores, with the service's limits and faults.

It ranks by shared words, so it shows plumbing and never the quality of the real search.
"""

import io
import itertools
import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import openai

_WORD = re.compile(r"[a-z0-9]+|[\u4e00-\u9fff]")


class Refusal(Exception):
    """An error's status and message."""


@dataclass
class File:
    id: str
    filename: str
    content: bytes

    @property
    def text(self):
        if not self.filename.endswith(".pdf"):
            return self.content.decode()
        from pypdf import PdfReader

        return "\n".join(page.extract_text() for page in PdfReader(io.BytesIO(self.content)).pages)


@dataclass
class Attachment:
    file: File
    attributes: dict
    status: str
    chunks: list[str]


@dataclass
class Store:
    id: str
    name: str
    metadata: dict
    attached: dict[str, Attachment] = field(default_factory=dict)
    removed: list[Attachment] = field(default_factory=list)


class VectorStoreServer:
    """Use it in a `with` block. `before` and `after` run around each operation, by its name."""

    def __init__(self):
        self.files: dict[str, File] = {}
        self.stores: dict[str, Store] = {}
        self.log: list[tuple[str, dict]] = []
        self.before: dict[str, Callable] = {}
        self.after: dict[str, Callable] = {}
        self.down = False
        self.indexing = "completed"
        """The status that a newly attached file gets."""
        self.lagging = False
        """Whether removed files are still found."""
        self.filtering = True
        self.page_size = 100
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.service = self
        self._http.handle_error = lambda *_: None  # Clients that gave up waiting.
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def client(self, kind=openai.OpenAI, **options):
        return kind(base_url=self.url, api_key="test", **options)

    def texts(self):
        """Return the text of every file that exists, attached or not."""
        return [file.text for file in list(self.files.values())]

    def calls(self, name):
        return [arguments for called, arguments in self.log if called == name]

    def answer(self, method, path, arguments):
        for (verb, pattern), name in _ROUTES.items():
            if verb == method and (found := re.fullmatch(f"/v1/{pattern}", path)):
                self.log.append((name, arguments))
                if self.down:
                    raise Refusal(503, "The service is unavailable.")
                self.before.get(name, lambda: None)()
                with self._lock:
                    answer = getattr(self, name)(*found.groups(), **arguments)
                self.after.get(name, lambda: None)()
                return answer
        raise Refusal(404, f"No route for {method} {path}.")

    def upload(self, file, purpose):
        _require(purpose == "assistants" and file[1], "Wrong purpose, or an empty file.")
        stored = File(f"file-{next(self._numbers):06}", *file)
        self.files[stored.id] = stored
        return _file(stored)

    def list_files(self, purpose=None, limit=10_000, **paging):
        return self._page([_file(file) for file in self.files.values()], 10_000, limit, **paging)

    def delete_file(self, file_id):
        _get(self.files, file_id)
        del self.files[file_id]
        for store in self.stores.values():
            if file_id in store.attached:
                self.detach(store.id, file_id)
        return {"id": file_id, "object": "file", "deleted": True}

    def create_store(self, name, metadata=None):
        store = Store(f"vs_{next(self._numbers):06}", name, metadata or {})
        self.stores[store.id] = store
        return self.get_store(store.id)

    def get_store(self, store_id):
        store = _get(self.stores, store_id)
        described = {"id": store.id, "name": store.name, "metadata": store.metadata}
        return {**described, "object": "vector_store", "status": "completed", "created_at": 0}

    def list_stores(self, limit=20, **paging):
        return self._page(list(map(self.get_store, self.stores)), 100, limit, **paging)

    def delete_store(self, store_id):
        del self.stores[_get(self.stores, store_id).id]
        return {"id": store_id, "object": "vector_store.deleted", "deleted": True}

    def attach(self, store_id, file_id, attributes=None, chunking_strategy=None):
        store, file = _get(self.stores, store_id), _get(self.files, file_id)
        attributes = attributes or {}
        _require(file.filename.endswith((".txt", ".md", ".pdf")), "Unsupported file type.")
        _require(len(attributes) <= 16, "Too many attributes.")
        for key, value in attributes.items():
            _require(len(key) <= 64 and len(str(value)) <= 256, "An attribute is too long.")
        sizes = (chunking_strategy or {}).get("static", {})
        size = sizes.get("max_chunk_size_tokens", 800)
        overlap = sizes.get("chunk_overlap_tokens", 400)
        _require(100 <= size <= 4096 and overlap <= size / 2, "Invalid chunking strategy.")
        text = file.text
        chunks = [text[at : at + 3 * size] for at in range(0, len(text), 3 * (size - overlap))]
        store.attached[file_id] = Attachment(file, attributes, self.indexing, chunks)
        return self.get_attached(store_id, file_id)

    def get_attached(self, store_id, file_id):
        attachment = _get(_get(self.stores, store_id).attached, file_id)
        failure = {"code": "server_error", "message": "The file could not be processed."}
        return {
            "id": file_id,
            "object": "vector_store.file",
            "vector_store_id": store_id,
            "status": attachment.status,
            "attributes": attachment.attributes,
            "last_error": failure if attachment.status == "failed" else None,
        }

    def list_attached(self, store_id, limit=20, **paging):
        ids = sorted(_get(self.stores, store_id).attached)
        return self._page([self.get_attached(store_id, key) for key in ids], 100, limit, **paging)

    def detach(self, store_id, file_id):
        store = _get(self.stores, store_id)
        store.removed.append(_get(store.attached, file_id))
        del store.attached[file_id]
        return {"id": file_id, "object": "vector_store.file.deleted", "deleted": True}

    def search(self, store_id, query, filters=None, max_num_results=10, ranking_options=None):
        store = _get(self.stores, store_id)
        _require(query.strip() and 1 <= max_num_results <= 50, "Invalid search.")
        asked = set(_WORD.findall(query.lower()))
        least = (ranking_options or {}).get("score_threshold", 0)
        results = [
            {
                "file_id": attachment.file.id,
                "filename": attachment.file.filename,
                "attributes": attachment.attributes,
                "score": score,
                "content": [{"type": "text", "text": chunk}],
            }
            for attachment in [*store.attached.values(), *store.removed * self.lagging]
            if attachment.status == "completed"
            and (not self.filtering or not filters or _passes(filters, attachment.attributes))
            for chunk in attachment.chunks
            if (score := len(asked & set(_WORD.findall(chunk.lower()))) / (len(asked) or 1))
            >= least
        ]
        results.sort(key=lambda result: -result["score"])
        return {"object": "vector_store.search_results.page", "data": results[:max_num_results]}

    def _page(self, items, most, limit, order="desc", after=None):
        _require(1 <= int(limit) <= most, "Invalid limit.")
        if order == "desc":
            items = [item for item in reversed(items) if not after or item["id"] < after]
        else:
            items = [item for item in items if not after or item["id"] > after]
        size = min(int(limit), self.page_size)
        return {"object": "list", "data": items[:size], "has_more": len(items) > size}


def failing(status=500, times=1, skip=0):
    """Return a hook that lets `skip` requests through, then refuses the next `times`."""
    seen = itertools.count()

    def hook():
        if skip <= next(seen) < skip + times:
            raise Refusal(status, "A fault that the test asked for.")

    return hook


_ROUTES = {
    ("POST", "files"): "upload",
    ("GET", "files"): "list_files",
    ("DELETE", "files/([^/]+)"): "delete_file",
    ("POST", "vector_stores"): "create_store",
    ("GET", "vector_stores"): "list_stores",
    ("GET", "vector_stores/([^/]+)"): "get_store",
    ("DELETE", "vector_stores/([^/]+)"): "delete_store",
    ("POST", "vector_stores/([^/]+)/files"): "attach",
    ("GET", "vector_stores/([^/]+)/files"): "list_attached",
    ("GET", "vector_stores/([^/]+)/files/([^/]+)"): "get_attached",
    ("DELETE", "vector_stores/([^/]+)/files/([^/]+)"): "detach",
    ("POST", "vector_stores/([^/]+)/search"): "search",
}


def _file(file):
    described = {"id": file.id, "filename": file.filename, "bytes": len(file.content)}
    return {**described, "object": "file", "purpose": "assistants", "created_at": 0}


def _get(items, key):
    if key not in items:
        raise Refusal(404, f"No such object: {key}.")
    return items[key]


def _require(holds, message):
    if not holds:
        raise Refusal(400, message)


def _passes(condition, attributes):
    if condition["type"] in ("and", "or"):
        parts = [_passes(part, attributes) for part in condition["filters"]]
        return all(parts) if condition["type"] == "and" else any(parts)
    _require(condition["type"] in ("eq", "in"), "Unsupported filter.")
    allowed = condition["value"] if condition["type"] == "in" else [condition["value"]]
    return attributes.get(condition["key"]) in allowed


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        url = urlsplit(self.path)
        arguments = {**dict(parse_qsl(url.query)), **self._body()}
        try:
            status, answer = 200, self.server.service.answer(self.command, url.path, arguments)
        except Refusal as refusal:
            status, answer = refusal.args[0], {"error": {"message": refusal.args[1]}}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = respond

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind = self.headers.get("Content-Type", "")
        if not kind.startswith("multipart/"):
            return json.loads(body or "{}")
        form = message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + body)
        return {
            part.get_param("name", header="content-disposition"): (
                (part.get_filename(), part.get_payload(decode=True))
                if part.get_filename()
                else part.get_payload()
            )
            for part in form.get_payload()
        }

    def log_message(self, *_):
        pass
