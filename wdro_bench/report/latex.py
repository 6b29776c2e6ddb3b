"""A table as LaTeX that pdflatex compiles with booktabs, graphicx and longtable."""

import re
import unicodedata

from wdro_bench.report.table import Column, Table, printable

ROWS_PER_PAGE = 45

MATHS = r"""
    ±\pm −- ×\times ≤\leq ≥\geq ∞\infty ℓ\ell ‖\| ∇\nabla √\surd ₁_1 ₂_2 ²^2
    α\alpha β\beta γ\gamma δ\delta ε\varepsilon ζ\zeta η\eta θ\theta κ\kappa λ\lambda μ\mu
    ν\nu ξ\xi π\pi ρ\rho σ\sigma τ\tau φ\varphi χ\chi ψ\psi ω\omega
    Γ\Gamma Δ\Delta Θ\Theta Λ\Lambda Σ\Sigma Φ\Phi Ω\Omega
"""
SYMBOLS = {
    **{c: rf"\{c}" for c in "#$%&_{}"},
    # Braces keep these from being read as the options of the preceding row's end.
    **{c: f"{{{c}}}" for c in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "-": "-{}",
    "–": "--",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    **{pair[0]: f"${pair[1:]}$" for pair in MATHS.split()},
}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def latex_text(text: str) -> str:
    # A hyphen needs care only before another, with which it would merge into a dash.
    return re.sub(r"[^A-Za-z0-9 .,:;()=+/'-]|-(?=-)", lambda m: _symbol(m[0]), printable(text))


def _symbol(character: str) -> str:
    if character in SYMBOLS or character.isascii():
        return SYMBOLS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(character):04X})"  # pdflatex stops at a character that it has no font for


def latex_caption(title: str, caption: str) -> str:
    """LaTeX numbers its floats itself, so a title's own "Table 2." goes."""
    title = re.sub(r"^(Table|Figure) \d+\. ", "", title)
    return rf"\caption{{{latex_text(f'{title}. {caption}'.strip())}}}"


def to_latex(table: Table) -> str:
    """A float that shrinks to the text's width, or a longtable if it needs several pages."""
    prose = sum(column.kind == "prose" for column in table.columns)
    layout = "".join(_alignment(column, prose) for column in table.columns)
    caption = rf"{latex_caption(table.title, table.caption)}\label{{tab:{table.name}}}"
    head = [r"\toprule", *_header(table), r"\midrule"]
    body = [
        _row([rf"\textbf{{{latex_text(c.text)}}}" if c.bold else latex_text(c.text) for c in row])
        for row in table.cells
    ]
    if len(body) > ROWS_PER_PAGE:
        lines = [
            r"% Needs \usepackage{booktabs,longtable}",
            r"{\scriptsize\setlength{\tabcolsep}{3pt}\setlength{\LTcapwidth}{\linewidth}",
            rf"\begin{{longtable}}{{{layout}}}",
            *[caption + r"\\", *head, r"\endfirsthead", *head, r"\endhead"],
            *[*body, r"\bottomrule", r"\end{longtable}}"],
        ]
    else:
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            *[r"\begin{table*}[tp]", r"\centering\small", caption, r"\smallskip"],
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{layout}}}",
            *[*head, *body, r"\bottomrule", r"\end{tabular}}", r"\end{table*}"],
        ]
    return "\n".join(lines) + "\n"


def _alignment(column: Column, prose_columns: int) -> str:
    if column.kind == "prose":
        return rf"p{{{min(0.5, 0.75 / prose_columns):.2f}\linewidth}}"
    return "r" if column.kind == "number" else "l"


def _header(table: Table) -> list[str]:
    titles = _row([latex_text(column.title) for column in table.columns])
    if not table.groups:
        return [titles]
    headings, rules, start = [], [], 1
    for name, span in table.groups:
        headings.append(rf"\multicolumn{{{span}}}{{c}}{{{latex_text(name)}}}")
        if name:
            rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
        start += span
    return [_row(headings), "".join(rules), titles]


def _row(texts: list[str]) -> str:
    # After a booktabs rule, a leading parenthesis would be read as the rule's option.
    return ("{}" if texts[0].startswith("(") else "") + " & ".join(texts) + r" \\"
