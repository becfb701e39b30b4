"""What one process has cached follows what the others write and erase."""

from langchain_core.embeddings import Embeddings

from langmem_rolling import RollingMemory
from tests.support.workers import together


class Topics(Embeddings):
    """Knows that a cat is a pet, which no keyword search does."""

    def embed_query(self, text):
        about_pets = any(word in text for word in ("pet", "cat", "dog"))
        return [float(about_pets), float(not about_pets)]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


def _swap_pets(database, _):
    with RollingMemory(database=database, embeddings=Topics()) as memory:
        memory.forget(thread_id="cat")
        memory.add("My dog is called Pepper.", thread_id="dog", user_id="ming")
        memory.remember("Ming walks every day.", user_id="ming")


def test_another_processs_writes_and_erasures_show_at_once(database):
    with RollingMemory(database=database, embeddings=Topics()) as memory:
        for number in range(8):
            memory.add(f"Invoice {number} was paid.", thread_id=str(number), user_id="ming")
        memory.add("My cat is called Miso.", thread_id="cat", user_id="ming")
        assert memory.search("pet", user_id="ming")[0].thread_id == "cat"
        question = [{"role": "user", "content": "Which cat or dog do I have?", "id": "q"}]
        assert "Miso" in str(memory.prepare(question, thread_id="new", user_id="ming").messages)

        together(_swap_pets, database, processes=1)

        found = [hit.thread_id for hit in memory.search("pet", user_id="ming")]
        window = str(memory.prepare(question, thread_id="new", user_id="ming").messages)
    assert ("dog" in found[:2], "cat" in found) == (True, False)
    assert ("walks every day" in window, "Miso" in window) == (True, False)
