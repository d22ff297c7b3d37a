"""The files beside the page: each table and figure in its formats, and a paper that includes them all."""

import base64
import io
import re
from dataclasses import dataclass, field
from typing import Any

from harness.store.folder import FIGURES_FOLDER, PAPER_FILE, TABLES_FOLDER
from reports.figures.canvas import COLUMN_INCHES, Plot
from reports.page.destination import Files
from reports.tables.exports import exported
from reports.tables.model import Table
from reports.tables.tex_text import escaped

_UNDATED: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}}  # same figure, same file
_PREAMBLE = r"""% Written by `ncm-bench report`. Compile it with pdflatex, or copy its lines into your own paper.
\documentclass[twocolumn]{article}
\usepackage[letterpaper, textwidth=6.75in, textheight=9in, columnsep=0.25in]{geometry}
\usepackage[T1]{fontenc}
\usepackage{times}
\usepackage{array, booktabs, graphicx} % all that the tables and figures need
% This paper is all floats, so let them fill its pages.
\extrafloats{1000}
\setcounter{topnumber}{9}\setcounter{dbltopnumber}{9}\setcounter{totalnumber}{9}
\renewcommand{\topfraction}{0.9}\renewcommand{\dbltopfraction}{0.9}\renewcommand{\textfraction}{0.05}
\makeatletter\setlength{\@fptop}{0pt}\setlength{\@dblfptop}{0pt}\setlength{\@fpsep}{18pt}\makeatother
\sloppy
"""


@dataclass
class Attachments:
    """Whatever is added goes into the paper too, in that order."""

    _files: Files = field(default_factory=dict)
    _body: list[str] = field(default_factory=list)

    def add_section(self, title: str) -> None:
        self._body.append(f"\\twocolumn[\\section*{{{escaped(title)}}}\\bigskip]\n")

    def add_table(self, table: Table, prefix: str = "") -> str:
        """Returns the name of its files."""
        name = _file_name(prefix + table.name)
        self._files |= exported(table, f"{TABLES_FOLDER}/{name}")
        self._body.append(f"\\input{{{TABLES_FOLDER}/{name}.tex}}\n" * (not table.page_only))
        return name

    def add_figure(self, plot: Plot, prefix: str = "") -> dict[str, Any]:
        """Returns what the page shows of it."""
        name, inches = _file_name(prefix + plot.name), plot.figure.get_figwidth()
        for suffix, metadata in _UNDATED.items():
            plot.figure.savefig(drawn := io.BytesIO(), format=suffix, metadata=metadata)
            self._files[f"{FIGURES_FOLDER}/{name}.{suffix}"] = drawn.getvalue()
        kind = "figure" if inches <= COLUMN_INCHES else "figure*"
        self._body.append(
            f"\\begin{{{kind}}}[tp]\n\\centering\n\\includegraphics{{{FIGURES_FOLDER}/{name}.pdf}}\n"
            f"\\caption{{{escaped(f'{plot.title}. {plot.caption}')}}}\n\\label{{fig:{name}}}\n\\end{{{kind}}}\n"
        )
        png = base64.b64encode(self._files[f"{FIGURES_FOLDER}/{name}.png"]).decode()
        return {"title": plot.title, "caption": plot.caption, "name": name, "png": png, "inches": inches}

    def files(self) -> Files:
        body = "".join(self._body)
        tables = "".join(data.decode() for name, data in self._files.items() if name.endswith(".tex"))
        # pdflatex stops at a character that it has no glyph for. Other engines need no such help.
        unknown = "".join(
            f"\\ifdefined\\pdftexversion\\ifcsname u8:\\detokenize{{{each}}}\\endcsname\\else"
            f"\\DeclareUnicodeCharacter{{{ord(each):04X}}}{{?}}\\fi\\fi\n"
            for each in sorted(set(body + tables))
            if not each.isascii()
        )
        paper = f"{_PREAMBLE}{unknown}\\begin{{document}}\n{body}\\end{{document}}\n"
        return self._files | {PAPER_FILE: paper.encode()}


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)
