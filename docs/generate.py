"""Rewrites the generated parts of the docs from the code: `python docs/generate.py`."""

import dataclasses
import inspect
import re
from pathlib import Path

import typer

import tracekit
from tracekit.analysis.tables import DERIVED
from tracekit.base.diagnostics import CODES
from tracekit.base.meanings import DESCRIPTIONS
from tracekit.base.schema import ACTIVITY_MEANINGS, KIND_MEANINGS, TABLES
from tracekit.cli.commands import app

GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end generated -->)", re.S)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in lines)


def columns(declared):
    rows = [[f"`{c.name}`", c.type, c.unit, c.meaning] for c in declared]
    return table(["Column", "Type", "Unit", "Meaning"], rows)


def stored():
    for declared in TABLES.values():
        yield f"### {declared.name}\n\nOne row for each {declared.row}."
        yield columns(declared.columns)


def derived():
    for name, found in DERIVED.items():
        sentences, own = [f"One row for each {found.table.row}."], found.table.columns
        if found.is_costly:
            sentences.append("It is [saved on first use](store.md#derived-tables).")
        else:
            sentences.append(f"It is [a query](../queries/tables/{name}.sql).")
        if found.spans_runs:
            sentences.append(f"`all_runs.{name}` spans the store.")
        if base := found.extends:
            sentences.append(f"It has the columns of [`{base}`](#{base}), and then these.")
            own = own[len(TABLES[base].columns) :]
        yield f"### {name}\n\n" + "\n".join(sentences)
        yield columns(own)


def values():
    lists = {"Kinds": KIND_MEANINGS, "Activities": ACTIVITY_MEANINGS, "Meanings": DESCRIPTIONS}
    for title, meanings in lists.items():
        yield f"### {title}"
        yield table(["Value", "Meaning"], [[f"`{k.name.lower()}`", m] for k, m in meanings.items()])


def codes():
    rows = [
        [f"`{name}`", code.severity, "yes" * code.is_damage, code.template.format(n="N", s="s")]
        for name, code in CODES.items()
    ]
    yield table(["Code", "Severity", "`--strict` refuses", "Message"], rows)


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        rows = []
        for parameter in command.params:
            flags = [flag for flag in parameter.opts if flag.startswith("--")]
            value = parameter.metavar or ""
            rows.append([f"`{' '.join([*flags, value]).strip()}`", parameter.help])
        yield f"## tracekit {name}\n\n{command.help}"
        yield table(["Argument", "Meaning"], rows)


def described(name, item):
    if inspect.isfunction(item):
        parameters = inspect.signature(item).parameters.values()
        bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
        name += str(inspect.Signature(bare))
    return [f"`{name}`", " ".join(inspect.getdoc(item).split())]


def api():
    public = {name: getattr(tracekit, name) for name in tracekit.__all__ if name[0] != "_"}
    errors = {name: public.pop(name) for name in list(public) if name.endswith("Error")}
    yield "## Functions"
    names = [name for name, item in public.items() if inspect.isfunction(item)]
    functions = [described(name, public.pop(name)) for name in names]
    yield table(["Function", "Meaning"], functions)
    for name, item in sorted(public.items(), reverse=True):
        yield f"## {name}\n\n{inspect.getdoc(item)}"
        if dataclasses.is_dataclass(item):  # its docstring describes its fields
            continue
        members = {key: value for key, value in vars(item).items() if key[0] != "_"}
        yield table(["Member", "Meaning"], [described(*member) for member in members.items()])
    yield "## Errors"
    yield table(["Class", "Meaning"], [described(*error) for error in errors.items()])


PARTS = (stored, derived, values, codes, commands, api)


def regenerated(text):
    def fill(found):
        part = {part.__name__: part for part in PARTS}[found[2]]
        return found[1] + "\n" + "\n\n".join(part()) + "\n\n" + found[3]

    return GENERATED.sub(fill, text)


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        page.write_text(regenerated(page.read_text("utf-8")), "utf-8")
