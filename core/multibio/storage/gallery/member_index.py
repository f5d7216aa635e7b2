"""The index from subject ids to the blocks with their samples, authenticated by a Merkle tree.

A row of `members` is a subject's tag and a block id. The top bits of the tag select a leaf. Nodes
are numbered as in a heap, and a row of `digests` holds the digests of one node's children. So a
lookup proves that no row was added or deleted, and reads only one path of the tree.
"""

from collections import defaultdict
from collections.abc import Iterable
from sqlite3 import Connection

from multibio.storage.gallery.cipher import DIGEST_SIZE, Cipher, IntegrityError
from multibio.storage.gallery.ids import compute_lookup_key
from multibio.storage.gallery.state import EMPTY_DIGEST, GalleryState

type MemberRow = tuple[int, int]

TAG_BITS = 63
FANOUT_BITS = 6
TREE_DEPTH = 3
ROOT_NODE = 1
FIRST_LEAF = 1 << (FANOUT_BITS * TREE_DEPTH)
LEAF_SHIFT = TAG_BITS - FANOUT_BITS * TREE_DEPTH
EMPTY_NODE = EMPTY_DIGEST * (1 << FANOUT_BITS)


class MemberIndex:
    """Valid for one transaction, within which it caches what it has verified."""

    def __init__(self, sql: Connection, cipher: Cipher, state: GalleryState) -> None:
        self._sql, self._cipher, self._state = sql, cipher, state
        self._nodes: dict[int, bytearray] = {}
        self._leaves: dict[int, set[MemberRow]] = {}

    def find_blocks(self, subjects: Iterable[str]) -> list[int]:
        """The ids of the blocks that hold any of `subjects`, or an id with the same lookup key."""
        block_ids: set[int] = set()
        for tag in map(self._compute_tag, subjects):
            rows = self._load_leaf(_get_leaf(tag))
            block_ids.update(block_id for row_tag, block_id in rows if row_tag == tag)
        return sorted(block_ids)

    def insert(self, subjects: Iterable[str], block_id: int) -> None:
        rows = {(self._compute_tag(subject), block_id) for subject in subjects}
        for row in rows:
            self._load_leaf(_get_leaf(row[0])).add(row)
        self._sql.executemany("INSERT INTO members VALUES (?, ?)", rows)
        self._state.add_row_count("members", len(rows))
        self._update_tree(rows)

    def delete(self, subjects: Iterable[str], block_id: int) -> None:
        rows = {(self._compute_tag(subject), block_id) for subject in subjects}
        for row in rows:
            self._load_leaf(_get_leaf(row[0])).remove(row)
        self._sql.executemany("DELETE FROM members WHERE tag = ? AND block = ?", rows)
        self._state.add_row_count("members", -len(rows))
        self._update_tree(rows)

    def clear(self) -> None:
        for table in ("members", "digests"):
            self._sql.execute(f"DELETE FROM {table}")
            self._state.row_counts[table] = 0
        self._state.member_root_digest = EMPTY_DIGEST.hex()
        self._nodes.clear()
        self._leaves.clear()

    def _compute_tag(self, subject: str) -> int:
        """A number to find a subject by, which does not reveal their id."""
        key = compute_lookup_key(subject).encode(errors="surrogatepass")
        digest = self._cipher.compute_digest(key, b"tag")
        return int.from_bytes(digest) >> (8 * DIGEST_SIZE - TAG_BITS)

    def _load_leaf(self, leaf: int) -> set[MemberRow]:
        if leaf not in self._leaves:
            first_tag = (leaf - FIRST_LEAF) << LEAF_SHIFT
            last_tag = first_tag + (1 << LEAF_SHIFT) - 1
            query = "SELECT tag, block FROM members WHERE tag BETWEEN ? AND ?"
            rows = set(self._sql.execute(query, [first_tag, last_tag]))
            self._verify_digest(leaf, self._hash_leaf(rows))
            self._leaves[leaf] = rows
        return self._leaves[leaf]

    def _load_node(self, node: int) -> bytearray:
        if node not in self._nodes:
            query = "SELECT CAST(children AS BLOB) FROM digests WHERE node = ?"
            (children,) = self._sql.execute(query, [node]).fetchone() or [EMPTY_NODE]
            self._verify_digest(node, self._hash_node(children or b""))
            self._nodes[node] = bytearray(children)
        return self._nodes[node]

    def _verify_digest(self, node: int, digest: bytes) -> None:
        if node == ROOT_NODE:
            expected_digest = bytes.fromhex(self._state.member_root_digest)
        else:
            expected_digest = bytes(self._load_node(node >> FANOUT_BITS)[_get_slot(node)])
        if digest != expected_digest:
            raise IntegrityError("rows of its subject index have been added, deleted or edited")

    def _update_tree(self, changed_rows: set[MemberRow]) -> None:
        leaves = {_get_leaf(tag) for tag, _ in changed_rows}
        digests = {leaf: self._hash_leaf(self._leaves[leaf]) for leaf in leaves}
        for _ in range(TREE_DEPTH):
            children_by_parent: dict[int, dict[int, bytes]] = defaultdict(dict)
            for node, digest in digests.items():
                children_by_parent[node >> FANOUT_BITS][node] = digest
            digests = {
                parent: self._write_node(parent, children)
                for parent, children in children_by_parent.items()
            }
        self._state.member_root_digest = digests[ROOT_NODE].hex()

    def _write_node(self, node: int, child_digests: dict[int, bytes]) -> bytes:
        """Store new digests for some of a node's children, and return the node's own."""
        children = self._nodes[node]
        was_stored = children != EMPTY_NODE
        for child, digest in child_digests.items():
            children[_get_slot(child)] = digest
        if is_stored := children != EMPTY_NODE:
            self._sql.execute("REPLACE INTO digests VALUES (?, ?)", [node, children])
        else:
            self._sql.execute("DELETE FROM digests WHERE node = ?", [node])
        self._state.add_row_count("digests", is_stored - was_stored)
        return self._hash_node(bytes(children))

    def _hash_leaf(self, rows: set[MemberRow]) -> bytes:
        if not rows:
            return EMPTY_DIGEST
        lines = sorted(f"{tag!r} {block_id!r}" for tag, block_id in rows)
        return self._cipher.compute_digest("\n".join(lines).encode(), b"leaf")

    def _hash_node(self, children: bytes) -> bytes:
        if children == EMPTY_NODE:
            return EMPTY_DIGEST
        return self._cipher.compute_digest(children, b"node")


def _get_leaf(tag: int) -> int:
    return FIRST_LEAF + (tag >> LEAF_SHIFT)


def _get_slot(node: int) -> slice:
    """The position of a node's digest in its parent."""
    start = node % (1 << FANOUT_BITS) * DIGEST_SIZE
    return slice(start, start + DIGEST_SIZE)
