"""Rewrites a function so that Python's own syntax reaches the tracer.

Operators and indexing can be overloaded, but assignment, control flow and `and` cannot. They become calls on
an `Activation`, here `t`:

    if n > 0:               b = t.branch(t.read("n", n) > 0)
        x = A[i]            if b.enter_then():
                                x = t.assign("x", A[t.read("i", i)])
                            b.close()

Line numbers are kept, so tracebacks and op locations point at the source. Only the statements listed here are
accepted. Functions defined in the body stay plain Python.
"""

from __future__ import annotations

import ast
import functools
import itertools
import types
from collections.abc import Callable
from typing import Any, NoReturn

from tilec.errors import SourceLine, UnsupportedError
from tilec.frontend import definitions
from tilec.frontend.source import ACTIVATION

_OUTSIDE = "do this before the kernel is defined"
#: Each refused construct, and what to do instead.
_REFUSED = {
    ast.Try: ("try", "a kernel raises nothing, so test the condition with `if`"),
    ast.TryStar: ("try", "a kernel raises nothing, so test the condition with `if`"),
    ast.Match: ("match", "use `if` and `elif`"),
    ast.Global: ("global", "keep what changes in a T.alloc_var or a tensor"),
    ast.Nonlocal: ("nonlocal", "keep what changes in a T.alloc_var, and pass it as a T.Ref"),
    ast.Delete: ("del", "leave it out, since the compiler reuses memory by itself"),
    ast.ClassDef: ("class", _OUTSIDE),
    ast.AsyncFunctionDef: ("async", _OUTSIDE),
    ast.Yield: ("yield", "store results in a tensor"),
    ast.YieldFrom: ("yield", "store results in a tensor"),
    ast.NamedExpr: (":=", "assign on a line of its own"),
}
_MUTATORS = frozenset(
    {"append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort", "add", "update", "setdefault"}
)


def rewrite(function: Any, activation: object) -> Callable[..., Any]:
    """The rewritten function, with the original's globals and closure. All its parameters are positional."""
    original = function.__code__
    cells = {name: types.CellType(value) for name, value in definitions.enclosing_names(function).items()}
    cells.update(zip(original.co_freevars, function.__closure__ or (), strict=True))
    code = _rewritten_code(original, original.co_filename, definitions.source(function), tuple(sorted(cells)))
    definitions.share_source(original, code)
    cells[ACTIVATION] = types.CellType(activation)
    return types.FunctionType(
        code, function.__globals__, closure=tuple(cells[name] for name in code.co_freevars)
    )


@functools.lru_cache(maxsize=1024)
def _rewritten_code(code: types.CodeType, file: str, source: str, free: tuple[str, ...]) -> types.CodeType:
    original = definitions.parse(source)
    given = original.args
    parameters = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    rewriter = _Rewriter(file, {*code.co_varnames, *code.co_cellvars, *code.co_freevars})
    names = ", ".join(parameter.arg for parameter in parameters if parameter)
    # The outer function only makes the closure's names free variables again.
    module: Any = ast.parse(f"def outer({', '.join([ACTIVATION, *free])}):\n def _traced({names}): pass")
    inner = ast.increment_lineno(module, original.lineno - 2).body[0].body[0]
    # Errors are blamed on the frames that mention the activation, so even an empty function does.
    inner.body = [ast.Expr(_name(ACTIVATION)), *rewriter.block(original.body)]
    flags = code.co_flags & definitions.POSTPONED_ANNOTATIONS
    compiled = compile(ast.fix_missing_locations(module), file, "exec", flags, dont_inherit=True)
    for _ in range(2):
        compiled = next(constant for constant in compiled.co_consts if isinstance(constant, types.CodeType))
    return compiled.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(owner: str, method: str, *arguments: ast.expr | str | int | None) -> ast.Call:
    nodes = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    return ast.Call(ast.Attribute(_name(owner), method, ast.Load()), nodes, [])


_hook = functools.partial(_call, ACTIVATION)


def _set(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _thunk(body: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, []), body)


def _are_plain(arguments: list[ast.expr], count: int) -> bool:
    return len(arguments) == count and not any(isinstance(argument, ast.Starred) for argument in arguments)


def _root_name(node: ast.expr) -> str | None:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, variables: set[str]) -> None:
        self._file, self._variables = file, variables
        self._numbers = itertools.count()
        #: The temporary that holds each enclosing loop.
        self._loops: list[str] = []

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        result = []
        for statement in statements:
            rewritten = self.visit(statement)
            result += rewritten if isinstance(rewritten, list) else [rewritten]
        return result

    def visit(self, node: ast.AST) -> Any:
        if type(node) in _REFUSED:
            self._refuse(node, "`{}` is not supported in a kernel; {}".format(*_REFUSED[type(node)]))
        result = super().visit(node)
        for new in result if isinstance(result, list) else [result]:
            if hasattr(node, "lineno") and not hasattr(new, "lineno"):
                ast.copy_location(new, node)
                # Python attributes a method call to the line where it ends.
                new.end_lineno, new.end_col_offset = new.lineno, new.col_offset
        return result

    def _refuse(self, node: Any, message: str) -> NoReturn:
        raise UnsupportedError(message, SourceLine(self._file, node.lineno))

    def _temporary(self) -> str:
        return f"_tilec_{next(self._numbers)}"

    # Assignment

    def _assign(self, target: ast.expr, value: ast.expr, method: str = "assign") -> list[ast.stmt]:
        if isinstance(target, ast.Name):
            return [_set(target.id, _hook(method, target.id, value))]
        if not isinstance(target, (ast.Tuple, ast.List)):
            return [ast.Assign([self._place(target)], value)]
        parts: list[ast.expr] = []
        stores = []
        for element in target.elts:
            part = ast.Name(self._temporary(), ast.Store())
            parts.append(ast.Starred(part, ast.Store()) if isinstance(element, ast.Starred) else part)
            stores += self._assign(
                element.value if isinstance(element, ast.Starred) else element, _name(part.id), method
            )
        count = None if any(isinstance(part, ast.Starred) for part in parts) else len(parts)
        return [ast.Assign([ast.Tuple(parts, ast.Store())], _hook("unpack", value, count)), *stores]

    def _place(self, target: Any) -> Any:
        root = _root_name(target)
        target = self.generic_visit(target)
        target.value = _hook("target", target.value, root)
        return target

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        value = self._temporary()
        stores = [store for target in node.targets for store in self._assign(target, _name(value))]
        return [_set(value, self.visit(node.value)), *stores]

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        if not isinstance(node.target, ast.Name):
            return [ast.AugAssign(self._place(node.target), node.op, self.visit(node.value))]
        name, value = node.target.id, self._temporary()
        return [
            _set(value, _hook("mutated", self.visit_Name(_name(name)), name)),
            ast.AugAssign(ast.Name(value, ast.Store()), node.op, self.visit(node.value)),
            *self._assign(node.target, _name(value)),
        ]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is not None:
            return self._assign(node.target, self.visit(node.value))
        if not isinstance(node.target, ast.Name):
            self._refuse(node, "only a name can be annotated")
        name = node.target.id
        return [_set(name, _hook("declare", name, self.visit(node.annotation)))]

    # Control flow

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        branch = self._temporary()
        start = _set(branch, _hook("branch", self.visit(node.test)))
        arms = [("enter_then", node.body), ("enter_else", node.orelse)]
        tests = [ast.If(_call(branch, method), self.block(body), []) for method, body in arms if body]
        return [start, *tests, ast.Expr(_call(branch, "close"))]

    def _loop(self, node: ast.For | ast.While, start: ast.expr) -> list[ast.stmt]:
        if node.orelse:
            self._refuse(
                node, "`else` after a loop is not supported in a kernel; keep a flag in a T.alloc_var"
            )
        loop, item = self._temporary(), self._temporary()
        stores = self._assign(node.target, _name(item), "define") if isinstance(node, ast.For) else []
        self._loops.append(loop)
        body = self.block(node.body)
        self._loops.pop()
        return [_set(loop, start), ast.For(ast.Name(item, ast.Store()), _name(loop), stores + body, [])]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        source = self.visit(node.iter)
        if isinstance(source, ast.Call):
            source.func = _hook("loop_function", source.func)
        return self._loop(node, _hook("loop", source))

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        return self._loop(node, _hook("while_loop", _thunk(self.visit(node.test))))

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return ast.If(_call(self._loops[-1], "jump", "break"), [node], [])

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return ast.If(_call(self._loops[-1], "jump", "continue"), [node], [])

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        value = self._temporary()
        result = self.visit(node.value) if node.value else ast.Constant(None)
        return [_set(value, result), ast.If(_hook("returns", _name(value)), [ast.Return(_name(value))], [])]

    def visit_With(self, node: ast.With) -> ast.stmt:
        body = self.block(node.body)
        for item in reversed(node.items):
            value = self._temporary()
            stores = self._assign(item.optional_vars, _name(value), "define") if item.optional_vars else []
            entered = ast.withitem(self.visit(item.context_expr), ast.Name(value, ast.Store()))
            body = [ast.With([entered], stores + body)]
        return body[0]

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        text = ast.unparse(node.test)
        message = _thunk(self.visit(node.msg) if node.msg else ast.Constant(text))
        return ast.Expr(_hook("check", self.visit(node.test), message))

    def visit_Raise(self, node: Any) -> ast.stmt:
        self.generic_visit(node)
        return ast.If(_hook("raises"), [node], [])

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return ast.Expr(_hook("discard", self.visit(node.value)))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        return [node, _set(node.name, _hook("define", node.name, _name(node.name)))]

    # Expressions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_read = isinstance(node.ctx, ast.Load) and node.id in self._variables
        return _hook("read", node.id, node) if is_read else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        *others, result = [self.visit(value) for value in node.values]
        for value in reversed(others):
            result = _hook("both" if isinstance(node.op, ast.And) else "either", value, _thunk(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _hook("negate", self.visit(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _hook(
            "conditional",
            self.visit(node.test),
            _thunk(self.visit(node.body)),
            _thunk(self.visit(node.orelse)),
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        links = [
            thunk
            for op, operand in zip(node.ops, node.comparators, strict=True)
            for thunk in (
                _thunk(ast.Compare(_name("a"), [op], [_name("b")]), "a", "b"),
                _thunk(self.visit(operand)),
            )
        ]
        return _hook("chain", self.visit(node.left), *links)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee = node.func
        name = callee.attr if isinstance(callee, ast.Attribute) else getattr(callee, "id", None)
        root = _root_name(callee)
        self.generic_visit(node)
        if isinstance(callee, ast.Attribute) and name in _MUTATORS:
            callee.value = _hook("mutated", callee.value, root)
        elif isinstance(callee, ast.Name) and name in ("min", "max"):
            node.func = _hook("extremum", node.func)
        elif name == "if_then_else" and not node.keywords and _are_plain(node.args, 3):
            return _hook("guarded_call", node.func, node.args[0], *map(_thunk, node.args[1:]))
        elif name == "While" and not node.keywords and _are_plain(node.args, 1):
            return _hook("deferred_call", node.func, _thunk(node.args[0]))
        return node

    def _visit_with_own_names(self, node: ast.AST) -> ast.AST:
        """The parameters of a lambda and the targets of a comprehension hide the function's variables."""
        hidden = {child.arg for child in ast.walk(node) if isinstance(child, ast.arg)}
        hidden |= {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        outer, self._variables = self._variables, self._variables - hidden
        node = self.generic_visit(node)
        self._variables = outer
        return node

    visit_Lambda = visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = (
        _visit_with_own_names
    )
