"""What stays in Discovery because the fault harness dropped a push, and no search can reveal to crawlerd."""

from dataclasses import replace

from crawlerd.sandbox.network import NETWORK


class DroppedPushes:
    """Remembers the rows and text documents that a dropped push would have hidden or wiped.

    Each is remembered by the number of the write that made it. So it is excused only until a later push
    replaces or deletes it, and a leftover with any other cause is still reported.
    """

    def __init__(self):
        self._unhidden_documents, self._unwiped_rows = set(), set()

    def record(self, storage, push):
        [catalog], [directive] = push["message"]["catalogs"], push["message"]["publishDirectives"]
        if directive["updateMode"] == "FULL" and not catalog["resources"]:
            self._unwiped_rows |= {row.written for row in storage.rows.get(catalog["id"], {}).values()}
        elif catalog.get("isActive") is False:
            documents = storage.search_index.get(catalog["id"], {})
            self._unhidden_documents |= {document.written for document in documents.values()}

    def unexcused_differences(self, storage, name, content):
        """As `Storage.differences`, without those leftovers. `content` is None for a retired catalog."""
        rows, documents = storage.rows.get(name, {}), storage.search_index.get(name, {})
        other_rows = {
            key: row
            for key, row in rows.items()
            if not (
                content is None and row.top.get("isActive") is False and row.written in self._unwiped_rows
            )
        }
        other_documents = {
            key: document
            for key, document in documents.items()
            if key in rows or document.written not in self._unhidden_documents
        }
        if other_rows != rows:
            print(f"  hidden rows of the retired {name} are left, because its wipe was dropped")
        if other_documents != documents:
            print(f"  the text index keeps {name}, because the push that hid it was dropped")
        rest = replace(storage, rows={name: other_rows}, search_index={name: other_documents})
        return rest.differences(name, content, [NETWORK])
