"""Answers a question from a few passages, with LangChain and one `keel serve`.

    keel pull sentence-transformers/all-MiniLM-L6-v2 cross-encoder/ms-marco-MiniLM-L6-v2 \\
        HuggingFaceTB/SmolLM2-135M-Instruct
    keel serve &
    pip install langchain-openai numpy
    python retrieval.py "What keeps a boat from drifting sideways?"
"""

import json
import os
import sys
import urllib.request

from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

SERVER = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1")
PASSAGES = [
    "The keel stops a sailing boat from sliding sideways in the wind.",
    "The rudder hangs at the stern, and steers the boat.",
    "An anchor holds a boat in place in shallow water.",
    "Sourdough needs a starter, flour, water and salt.",
    "The boom is the pole along the foot of the mainsail.",
]


def best_passage(question: str, passages: list[str]) -> str:
    model = "cross-encoder/ms-marco-MiniLM-L6-v2"
    body = json.dumps({"model": model, "query": question, "documents": passages, "top_n": 1})
    with urllib.request.urlopen(f"{SERVER}/rerank", body.encode()) as response:
        index: int = json.load(response)["results"][0]["index"]
    return passages[index]


def main(question: str) -> None:
    # With the check, LangChain would send OpenAI's token ids, which are not this model's.
    embeddings = OpenAIEmbeddings(
        model="sentence-transformers/all-MiniLM-L6-v2",
        base_url=SERVER,
        api_key="none",
        check_embedding_ctx_length=False,
    )
    store = InMemoryVectorStore.from_texts(PASSAGES, embeddings)
    found = [document.page_content for document in store.similarity_search(question, k=3)]
    passage = best_passage(question, found)
    print("Passage:", passage)

    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    chat = ChatOpenAI(model=model, base_url=SERVER, api_key="none", temperature=0, max_tokens=60)
    print("Answer:", chat.invoke(f"{passage}\n\nAnswer from that text: {question}").content)


if __name__ == "__main__":
    main(sys.argv[1])
