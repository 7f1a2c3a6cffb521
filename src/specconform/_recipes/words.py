"""Expands the words of a shell command as bash would, without running anything."""

import ast
import fnmatch
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tree_sitter import Node

from specconform._base.secrets import is_secret_name
from specconform._recipes.launch import PLACEHOLDER, UNKNOWN
from specconform._recipes.variables import Variables

Piece = str | None  # None ends a word
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\\n])')
_ESCAPE_IN_HEREDOC = re.compile(r"\\([$`\\\n])")
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_LONGEST_PATTERN_SUBJECT = 2000
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def source_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _unescaped(text: str, escape: re.Pattern[str]) -> str:
    return escape.sub(lambda found: "" if found[1] == "\n" else found[1], text)


class Expander:
    def __init__(self, variables: Variables, output_of: Callable[[Node], str]) -> None:
        self.variables = variables
        self.output_of = output_of
        self.arguments: list[str] = []
        self.optional: set[str] = set()  # variables that the script sets on some path, and so may leave empty
        self.testing = False  # in a condition, a variable that is not set is empty

    def words(self, nodes: Iterable[Node]) -> list[str]:
        pieces: list[Piece] = []
        previous = None
        for node in nodes:
            if not (previous and _joined(previous, node)):
                pieces.append(None)
            pieces += self._pieces(node, quoted=False, split=True)
            previous = node
        words: list[list[str]] = [[]]
        for piece in pieces:
            words.append([]) if piece is None else words[-1].append(piece)
        return ["".join(word) for word in words if word]

    def text(self, node: Node | None) -> str:
        """One word that is never split, as the value of an assignment."""
        return _text(self._pieces(node, quoted=False, split=False)) if node else ""

    def heredoc(self, redirect: Node) -> str:
        parts = {child.type: child for child in redirect.children}
        if not (body := parts.get("heredoc_body")):
            return ""
        if re.search(r"['\"\\]", source_of(parts["heredoc_start"])):
            return source_of(body)
        inner = [child for child in body.children if child.type in _EXPANSIONS]
        return _text(self._between(body, inner, body.start_byte, body.end_byte, _ESCAPE_IN_HEREDOC, False))

    def _pieces(self, node: Node, quoted: bool, split: bool) -> list[Piece]:
        text = source_of(node)
        if node.type == "ERROR" or (node.has_error and node.type != "concatenation"):
            return [UNKNOWN]
        if node.type in ("concatenation", "command_name", "translated_string"):
            children = [child for child in node.children if node.type != "translated_string" or child.is_named]
            escape = _ESCAPE_IN_QUOTES if quoted else _ESCAPE
            return list(self._between(node, children, children[0].start_byte, node.end_byte, escape, split))
        if node.type == "raw_string":
            return [text if quoted else text[1:-1]]
        if node.type == "ansi_c_string":
            return [text[2:-1].encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")]
        if node.type == "string":
            inner = [child for child in node.children if child.type in _EXPANSIONS]
            start = node.start_byte + text.index('"') + 1
            pieces = list(self._between(node, inner, start, node.end_byte - 1, _ESCAPE_IN_QUOTES, False))
            return pieces if inner else [_text(pieces)]  # "$@" may give no word at all
        if node.type in _EXPANSIONS:
            # The parser counts spaces before an expansion as its own.
            lead = _unescaped(re.split(r"[$`]", text)[0], _ESCAPE)
            return [*([lead] if lead and quoted else []), *self._expansion(node, quoted, split)]
        if not quoted and re.match(r"~(/|$)", text) and _starts_word(node):
            text = ("/root" if self.variables.in_container else os.path.expanduser("~")) + text[1:]  # noqa: PTH111
        if split and "\\" not in text:  # the default of ${NAME:-two words} is one node
            return _split(text)
        return [_unescaped(text, _ESCAPE_IN_QUOTES if quoted else _ESCAPE)]

    def _between(
        self, node: Node, children: list[Node], start: int, end: int, escape: re.Pattern[str], split: bool
    ) -> Iterator[Piece]:
        """The children, and the plain text around them."""
        raw, quoted = node.text or b"", escape is not _ESCAPE
        for child in [*children, None]:
            stop = child.start_byte if child else end
            plain = _unescaped(raw[start - node.start_byte : stop - node.start_byte].decode(errors="replace"), escape)
            yield from _split(plain) if split else [plain] if plain else []
            if child:
                yield from self._pieces(child, quoted, split)
                start = child.end_byte

    def _expansion(self, node: Node, quoted: bool, split: bool) -> list[Piece]:
        if node.type == "command_substitution":
            return _fields([self.output_of(node).rstrip("\n")], split)
        if node.type == "arithmetic_expansion":
            return [self.arithmetic(source_of(node).strip()[1:])]
        form = re.match(r"\$\{?(#(?=[\w@]))?(\w+|[@*#])(?:\[(\w+|[@*])\])?", source_of(node).lstrip("\\ \t\n"))
        if not form:
            return [UNKNOWN]
        length, name, index = form.groups()
        items = self._items(name, index)
        operators = node.children_by_field_name("operator")
        if length:
            return [str(len(items or ()) if index or name == "@" else len("".join(items or ())))]
        sign = source_of(operators[0]) if operators else ""
        is_set = bool(items) and (any(items or ()) or not sign.startswith(":"))

        def operand(split: bool) -> list[Piece]:
            rest = [child for child in node.children[:-1] if child.start_byte >= operators[0].end_byte]
            escape = _ESCAPE_IN_QUOTES if quoted else _ESCAPE
            pieces = self._between(node, rest, operators[0].end_byte, node.end_byte - 1, escape, split)
            return list(pieces)

        if sign in ("+", ":+"):
            return operand(split) if is_set else _fields([""], split)
        if sign in ("-", ":-", "=", ":=") and not is_set:
            if "-" in sign and not is_secret_name(name):
                return operand(split) or _fields([""], split)
            items = [self.variables.default(name, _text(operand(False)))]
            if "=" in sign:
                self.variables.set(name, items)
        elif items is None or (sign == ":?" and not is_set):
            items = self._missing(name, index, required="?" in sign)
        if sign.strip(":-=?") or sign == ":":
            items = [_edited(item, sign, _text(operand(False))) for item in items]
        return _fields([" ".join(items)] if "*" in (name, index) else items, split)

    def _items(self, name: str, index: str | None) -> list[str] | None:
        if name in ("@", "*", "#"):
            return [str(len(self.arguments))] if name == "#" else self.arguments
        if name.isdigit() and name != "0":
            return self.arguments[int(name) - 1 : int(name)] or None
        items = self.variables.get(name)
        if items is None or index in ("@", "*"):
            return items
        return [UNKNOWN] if index and not index.isdigit() else items[int(index or 0) :][:1] or [""]

    def _missing(self, name: str, index: str | None, required: bool) -> list[str]:
        if index in ("@", "*"):
            return []
        if self.testing or (name in self.optional and not required):
            return [""]
        return [f"${{{name}}}" if required else self.variables.missing(name)]

    def arithmetic(self, text: str) -> str:
        def value(node: ast.expr) -> int:
            if isinstance(node, ast.BinOp):
                return int(_ARITHMETIC[type(node.op)](value(node.left), value(node.right)))
            if isinstance(node, ast.Compare):
                return int(_ARITHMETIC[type(node.ops[0])](value(node.left), value(node.comparators[0])))
            return int((self.variables.get(node.id) or [""])[0] if isinstance(node, ast.Name) else ast.unparse(node))

        try:
            text = re.sub(r"[${}]", "", text.replace("$#", str(len(self.arguments))))
            return str(value(ast.parse(text.strip(), mode="eval").body))
        except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
            return UNKNOWN


def _joined(left: Node, right: Node) -> bool:
    """Whether only line continuations lie between them. The parser takes those for spaces."""
    parent = right.parent
    if not parent or parent.start_byte > left.end_byte:
        return False
    gap = (parent.text or b"")[left.end_byte - parent.start_byte : right.start_byte - parent.start_byte]
    return not gap.replace(b"\\\n", b"") and not source_of(right)[:1].isspace()


def _starts_word(node: Node) -> bool:
    return not (node.parent and node.parent.type == "concatenation" and node.prev_sibling)


def _text(pieces: Iterable[Piece]) -> str:
    return "".join(" " if piece is None else piece for piece in pieces)


def _split(text: str) -> list[Piece]:
    return [None if part.isspace() else part for part in re.split(r"([ \t\n]+)", text) if part]


def _fields(items: list[str], split: bool) -> list[Piece]:
    return _split(" ".join(items)) if split else [piece for item in items for piece in (None, item)][1:]


def _edited(value: str, sign: str, pattern: str) -> str:
    """${NAME#prefix}, ${NAME%suffix}, ${NAME/old/new} and the changes of letter case."""
    if UNKNOWN in value or PLACEHOLDER.search(value) or len(value) > _LONGEST_PATTERN_SUBJECT:
        return UNKNOWN
    if sign in (",,", "^^"):
        return value.lower() if sign == ",," else value.upper()
    if sign in ("/", "//") and not re.search(r"[*?\[]", pattern) and pattern.count("/") <= 1:
        old, _, new = pattern.partition("/")
        return value.replace(old, new, 1 if sign == "/" else -1)
    if sign not in ("#", "##", "%", "%%"):
        return UNKNOWN
    for cut in sorted(range(len(value) + 1), reverse=sign in ("##", "%")):
        gone, kept = (value[:cut], value[cut:]) if "#" in sign else (value[cut:], value[:cut])
        if fnmatch.fnmatchcase(gone, pattern):
            return kept
    return value
