"""Follows a shell script, and lists the commands that it would start."""

import contextlib
import copy
import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from specconform._recipes import builtins, conditions
from specconform._recipes.launch import MAX_BYTES, UNKNOWN, Launch, Reading
from specconform._recipes.variables import Variables
from specconform._recipes.words import Expander, source_of

_MOST_STEPS = 20_000
_MOST_ROUNDS = 100
# Lines that were meant to continue: a backslash with spaces or a comment after it.
_BROKEN_CONTINUATION = re.compile(r"(?m)(?<= )\\([ \t]+(#.*)?)$|\\[ \t]+$")
# Comments between backticks, and what comes along when a command is copied from a page.
_NOT_CODE = re.compile(r"(?m)`\s*#[^`\n]*`|^[ \t]*```\w*[ \t]*$|^\$ ")
# NAME=$NAME sets nothing.
_ASSIGNED = re.compile(r"""(?m)(?:^|[;&|)]|\b(?:then|else|do|export))[ \t]*(\w+)\+?=(?!"?\$\{?\1\}?"?$)""")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")


class _Jump(Exception):
    """break, continue, return or exec."""


@contextlib.contextmanager
def _until(*jumps: str) -> Iterator[None]:
    try:
        yield
    except _Jump as jump:
        if jump.args[0] not in jumps:
            raise


class Shell:
    def __init__(self, outer: Launch, reading: Reading, start: Callable[[Launch], None]) -> None:
        self.here = outer.running([])  # the exported variables, the folder and the place
        self.reading, self.start = reading, start
        self.variables = Variables(reading, outer.env, in_container=bool(outer.container))
        self.variables.set("PWD", [outer.folder])
        self.expander = Expander(self.variables, self._output_of)
        self.functions: dict[str, Node] = {}
        self.exports_all = False
        self.output: list[str] | None = None  # what was printed inside $(...)
        self.stdin: str | None = None
        self._file: str | None = None
        self._redirected: list[Node] = []
        self._guesses = 0

    def run(self, text: str, file: str | None, arguments: list[str] | None = None) -> None:
        """Without a file, the text is a command line, and messages name the place that gave it."""
        if arguments is not None:
            self.expander.arguments = arguments
            self.variables.set("0", [self.here.absolute(file) if file else "sh"])
        text, mended = _BROKEN_CONTINUATION.subn(r"\\", _NOT_CODE.sub("", text))
        if mended:
            self.reading.notes.append("A backslash has spaces or a comment after it. It was read as a continuation.")
        root = Parser(Language(tree_sitter_bash.language())).parse(text.encode(errors="replace")).root_node
        self.expander.optional |= set(_ASSIGNED.findall(text))
        outer, self._file = self._file, file
        self.variables.set("BASH_SOURCE", [self.here.absolute(file) if file else ""])
        with _until("return", "exec", "break", "continue"):
            self._statement(root)
        self._file = outer

    def _all(self, nodes: Iterable[Node]) -> bool:
        statuses = [self._statement(node) for node in nodes if node.is_named and node.type != "comment"]
        return statuses[-1] if statuses else True

    def _statement(self, node: Node) -> bool:
        if self._file:
            self.here.place = f"{self._file}, line {node.start_point.row + 1}"
        self.reading.steps += 1
        if self.reading.steps > _MOST_STEPS:
            raise self.here.error(f"runs more than {_MOST_STEPS:,} commands; give init the server's command itself")
        if node.type == "ERROR":
            raise self.here.error("cannot be read as a shell command; check its quotes and brackets")
        if node.type == "compound_statement" and source_of(node).startswith("(("):
            number = self.expander.arithmetic(source_of(node))
            return self.guess() if number == UNKNOWN else number != "0"
        if handler := getattr(self, f"_on_{node.type}", None):
            return handler(node) is not False
        return self._all(node.children) if node.type != "c_style_for_statement" else True

    def guess(self) -> bool:
        self._guesses += 1
        return self.reading.commands_succeed

    def _condition(self, nodes: Iterable[Node], governed: Node) -> bool:
        guesses, place = self._guesses, self.here.place
        status = self._all(nodes)
        if self._guesses > guesses and _ASSIGNED.search(source_of(governed)):
            taken = f"It was taken to be {'true' if status else 'false'}."
            self.reading.notes.append(f"{place}: init runs no command, so it cannot test this condition. {taken}")
        return status

    def _on_list(self, node: Node) -> bool:
        left, right = node.children[0], node.children[-1]
        redirected, self._redirected = self._redirected, []  # the parser hangs the last command's on the whole list
        status = self._condition([left], right)
        if status != any(child.type == "&&" for child in node.children):
            return status
        self._redirected = redirected
        return self._statement(right)

    def _on_negated_command(self, node: Node) -> bool:
        return not self._all(node.children)

    def _on_pipeline(self, node: Node) -> bool:
        redirected, self._redirected = self._redirected, []
        output, self.output = self.output, None if self.output is None else []
        self._all(node.children[:-1])
        self._redirected = redirected
        status = self._all(node.children[-1:])
        self.output = None if output is None else [*output, UNKNOWN]
        return status

    def _on_if_statement(self, node: Node) -> bool:
        for clause in [node, *(child for child in node.children if child.type in ("elif_clause", "else_clause"))]:
            parts = [child for child in clause.children if not child.type.endswith("_clause")]
            then = next((at for at, child in enumerate(parts) if child.type == "then"), 0)
            if self._condition(parts[:then], node):
                return self._all(parts[then:])
        return True

    def _on_case_statement(self, node: Node) -> bool:
        with self._testing():
            value = self.expander.text(node.child_by_field_name("value"))
        if UNKNOWN in value:
            self.reading.notes.append(f"{self.here.place}: init runs no command, so it took this case's default.")
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            if any(fnmatch.fnmatchcase(value, self.expander.text(pattern)) for pattern in patterns):
                return self._all(child for child in item.children if child not in patterns)
        return True

    def _on_for_statement(self, node: Node) -> None:
        values = node.children_by_field_name("value")
        with _until("break"):
            for word in (self.expander.words(values) if values else self.expander.arguments)[:_MOST_ROUNDS]:
                self.variables.set(source_of(node.child_by_field_name("variable")), [word])
                with _until("continue"):
                    self._all(node.children_by_field_name("body"))

    def _on_while_statement(self, node: Node) -> None:
        """Only a loop over the script's arguments goes round; one that waits or restarts is followed once."""
        with _until("break"):
            for _ in range(_MOST_ROUNDS):
                arguments, condition = self.expander.arguments, node.children_by_field_name("condition")
                if re.match(r"getopts|(IFS=\S* +)?read", source_of(condition[0])):
                    self.reading.left_out.append(f"the loop at {self.here.place}")
                    return
                if self._all(condition) == (node.children[0].type == "until"):
                    return
                with _until("continue"):
                    self._all(node.children_by_field_name("body"))
                if self.expander.arguments == arguments:
                    return

    def _on_function_definition(self, node: Node) -> None:
        self.functions[source_of(node.child_by_field_name("name"))] = node.children_by_field_name("body")[0]

    def _on_test_command(self, node: Node) -> bool:
        with self._testing():
            status = conditions.holds(list(conditions.operands(node, self.expander)), self.here)
        return self.guess() if status is None else status

    @contextlib.contextmanager
    def _testing(self) -> Iterator[None]:
        before, self.expander.testing = self.expander.testing, True
        yield
        self.expander.testing = before

    def _on_variable_assignment(self, node: Node) -> None:
        name, value = source_of(node.child_by_field_name("name")), node.child_by_field_name("value")
        is_array = value is not None and value.type == "array"
        if value and is_array:
            items = self.expander.words(child for child in value.named_children if child.type != "comment")
        else:
            items = [self.expander.text(value)]
        if node.children[1].type == "+=":
            before = self.variables.get(name) or []
            items = before + items if is_array else ["".join(before[:1] + items)]
        elif UNKNOWN in "".join(items) and not is_array:  # the operator can give the value instead
            items = self.variables.inherited(name) or [UNKNOWN if self.here.container else f"${{{name}}}"]
        self.assign(name, items)

    def assign(self, name: str, items: list[str], export: bool = False) -> None:
        if sum(map(len, items)) + len(items) > MAX_BYTES:
            raise self.here.error(f"{name} grows beyond {MAX_BYTES:,} characters")
        self.variables.set(name, items)
        if export or self.exports_all or name in self.here.env or name == "PATH":
            self.here.env[name] = "".join(items[:1])

    def _on_declaration_command(self, node: Node) -> None:
        exports = node.children[0].type == "export" or "-x" in map(source_of, node.children)
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._on_variable_assignment(child)
            name = source_of(child.child_by_field_name("name")) or self.expander.text(child)
            if "=" in name:
                name, _, value = name.partition("=")
                self.assign(name, [value])
            if exports and name in self.variables.values:
                self.assign(name, self.variables.values[name], export=True)
            elif exports and UNKNOWN in name:
                self.reading.left_out.append(f"the variables exported at {self.here.place}")

    def _on_unset_command(self, node: Node) -> None:
        for name in map(source_of, node.named_children):
            self.variables.values[name] = []
            self.here.env.pop(name, None)

    def _on_redirected_statement(self, node: Node) -> bool:
        body = node.child_by_field_name("body")
        self._redirected = [child for child in node.children if child.type in _REDIRECTS]
        if body and body.type not in ("command", "list", "pipeline", "negated_command"):
            self._redirected = []
        return self._statement(body) if body else True

    def _on_command(self, node: Node) -> bool:
        redirects, self._redirected = [*self._redirected, *node.children_by_field_name("redirect")], []
        redirects += [inner for each in redirects for inner in each.children if inner.type == "file_redirect"]
        parts = [child for child in node.named_children if child.type not in (*_REDIRECTS, "variable_assignment")]
        # The parser takes the arguments after a redirection for more of its files.
        parts += [word for each in redirects for word in each.children_by_field_name("destination")[1:]]
        words = self.expander.words(part for part in parts if part.type != "comment")
        if node.has_error:
            words.append(UNKNOWN)
        if not words:
            return True
        if words[0] in ("break", "continue") or words in (["return"], ["return", "0"]):
            raise _Jump(words[0])
        if words[0] in self.functions:
            return self._call(words)
        heredocs = (self.expander.heredoc(each) for each in redirects if each.type == "heredoc_redirect")
        self.stdin = next(heredocs, None)
        if (status := builtins.run(self, words, self._written(redirects))) is not None:
            return status
        if self.output is not None:
            self.output.append(UNKNOWN)
        launch = self.here.running(words)
        for setting in (child for child in node.children if child.type == "variable_assignment"):
            name, value = setting.child_by_field_name("name"), setting.child_by_field_name("value")
            launch.env[source_of(name)] = self.expander.text(value)
        launch.in_substitution = self.output is not None
        launch.left_out += _shell_words(node, redirects)
        self.start(launch)
        if words[0] == "exec" and words[1:]:
            raise _Jump("exec")
        return self.guess()

    def _written(self, redirects: list[Node]) -> tuple[str, str] | None:
        """The sign and the file of a redirection of standard output."""
        for each in redirects:
            if each.children[0].type in (">", ">>", ">&", "&>"):
                return each.children[0].type, self.expander.text(each.child_by_field_name("destination"))
        return None

    def _call(self, words: list[str]) -> bool:
        arguments, self.expander.arguments, status = self.expander.arguments, words[1:], True
        with _until("return"):
            status = self._statement(self.functions[words[0]])
        self.expander.arguments = arguments
        return status

    def _on_subshell(self, node: Node) -> None:
        with self._apart():
            self._all(node.children)

    def _output_of(self, node: Node) -> str:
        outer, self.output = self.output, []
        with self._apart():
            self._all(node.children)
        printed, self.output = "".join(self.output or ()), outer
        return UNKNOWN if source_of(node).startswith("$(<") else printed

    @contextlib.contextmanager
    def _apart(self) -> Iterator[None]:
        """What a subshell changes is lost when it ends."""
        here, values, testing = copy.deepcopy(self.here), dict(self.variables.values), self.expander.testing
        self.expander.testing = False
        with _until("return", "exec", "break", "continue"):
            yield
        self.here, self.variables.values, self.expander.testing = here, values, testing


def _shell_words(command: Node, redirects: list[Node]) -> list[str]:
    """The redirections and the & that go with a command, as they were typed."""
    words = []
    for each in redirects:
        first = each.child_by_field_name("destination")
        words.append((each.text or b"")[: first.end_byte - each.start_byte].decode(errors="replace") if first else "<<")
    whole = command
    while whole.parent and whole.parent.type in ("redirected_statement", "pipeline", "list"):
        whole = whole.parent
    return [*words, "&"] if whole.next_sibling and whole.next_sibling.type == "&" else words
