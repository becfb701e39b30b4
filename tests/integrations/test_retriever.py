import pytest

from langmem_rolling import InvalidInputError
from tests.support.chats import config


@pytest.fixture
def memory(open_memory):
    memory = open_memory()
    for user in ("ming", "bo"):
        said = {"role": "user", "content": f"{user} likes tea.", "id": "m"}
        memory.add([said, ("ai", "Noted.")], thread_id=f"{user}'s", user_id=user)
    return memory


async def test_the_retriever_gives_one_users_messages_as_documents(memory):
    retriever = memory.as_retriever(user_id="ming", limit=1)
    (document,) = retriever.invoke("tea", config(user="bo"))
    assert await retriever.ainvoke("tea") == [document]
    assert document.page_content == "ming likes tea."
    assert document.metadata.items() >= {"message_id": "m", "thread_id": "ming's"}.items()


async def test_with_no_user_of_its_own_it_takes_that_of_the_run(memory):
    retriever = memory.as_retriever()
    assert retriever.invoke("tea", config(user="bo"))[0].page_content == "bo likes tea."
    assert (await retriever.ainvoke("tea", config()))[0].page_content == "ming likes tea."
    with pytest.raises(InvalidInputError, match="user_id"):
        retriever.invoke("tea")


def test_a_huge_message_gives_its_excerpt(memory):
    memory.add(["Filler. " * 5_000 + "The code is 7391."], thread_id="t", user_id="ming")
    content = memory.as_retriever(user_id="ming").invoke("code")[0].page_content
    assert content.endswith("The code is 7391.")
    assert len(content) < 700
