"""A page's main content as Markdown or text. No I/O, but its cost has no bound: run it in a helper process."""

import re
from html import unescape
from itertools import islice

import html_to_markdown
from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawlerd.site.content.main_content import MAX_CHARACTERS, Content, ContentProblem, ContentRule
from crawlerd.site.content.main_element import ancestors, is_inside, main_content, outermost, remove

# The last two are the ¶ beside a heading, and the visual copy of a formula.
_NEVER_CONTENT = "script, style, template, svg, a.headerlink, .katex-html"
_ORDINAL_OR_MARK = re.compile(r"\s*(st|nd|rd|th|er|e|[®™*†]|TM)?\s*")
_IN_LAYOUT_TABLES = "h1, h2, h3, h4, h5, h6, pre, td table"
# The pattern starts with a set of characters, which lets the search skip all others quickly.
_CODE_OR_SYNTAX = re.compile(
    r"""
    [<*`&\]_\\]
    (?: (?<=<) (?P<tag>pre|code|kbd|samp|tt)[ >] .*? </(?P=tag)>
      | (?: (?<=[*`]) | (?<=&)lt;(?=[A-Za-z/!?]) | (?<=\])(?=[(:]) | (?<=_)(?<![^\W_]_) | (?<=\\)(?=[*`_\]]|&lt;) )
        (?![^<>]*+>)
    )
    """,
    re.VERBOSE | re.DOTALL,
)
_PLACEHOLDERS = {"*": "\ufdd0", "`": "\ufdd1", "&lt;": "\ufdd2", "]": "\ufdd3", "_": "\ufdd4", "\\": "\ufdd5"}
"""Unicode's noncharacters, which pass through the converter as they are."""


def convert(tree: LexborHTMLParser, base: str, rule: ContentRule, *, is_cut: bool) -> Content:
    """Changes the tree. `is_cut` says that the tree holds only the start of the page."""
    chosen = outermost(tree.css(rule.select)) if rule.select else main_content(tree)
    if rule.select and not chosen:
        return Content("", ContentProblem.CUT if is_cut else ContentProblem.NO_MATCH)
    html = "\n".join(_cleaned(node) for node in _after_dropping(tree, chosen, rule))
    text, is_too_deep = _converted(html, rule.form, base)
    if is_cut or is_too_deep or len(text) > MAX_CHARACTERS:
        return Content(text[:MAX_CHARACTERS], ContentProblem.CUT)
    return Content(text)


def _converted(html: str, form: str, base: str) -> tuple[str, bool]:
    """Returns the text, and whether the converter left out markup that was nested too deeply."""
    if form == "markdown":
        result = html_to_markdown.convert(_with_placeholders(html), _options(form, base))
        text = _with_escapes(result.content or "")
    else:
        result = html_to_markdown.convert(html, _options(form, base))
        text = result.content or ""
    return text, any("depth" in str(warning.kind).lower() for warning in result.warnings)


def _options(form: str, base: str) -> html_to_markdown.ConversionOptions:
    """Names even the defaults by their enums, because the library takes 15 µs to look up each string."""
    formats = html_to_markdown.OutputFormat
    return html_to_markdown.ConversionOptions(
        output_format=formats.MARKDOWN if form == "markdown" else formats.PLAIN,
        base_url=base,
        compact_tables=True,  # padding would multiply one long cell by the number of rows
        extract_metadata=False,
        hidden_content=html_to_markdown.HiddenContent.REACHABLE,
        inline_data_media=html_to_markdown.InlineDataMedia.ALT_TEXT_ONLY,
        preprocessing=html_to_markdown.PreprocessingOptions(
            enabled=False, preset=html_to_markdown.PreprocessingPreset.STANDARD
        ),
        code_block_style=html_to_markdown.CodeBlockStyle.BACKTICKS,
        heading_style=html_to_markdown.HeadingStyle.ATX,
        highlight_style=html_to_markdown.HighlightStyle.DOUBLE_EQUAL,
        link_style=html_to_markdown.LinkStyle.INLINE,
        list_indent_type=html_to_markdown.ListIndentType.SPACES,
        newline_style=html_to_markdown.NewlineStyle.SPACES,
        tier_strategy=html_to_markdown.TierStrategy.AUTO,
        url_escape_style=html_to_markdown.UrlEscapeStyle.ANGLE,
        whitespace_mode=html_to_markdown.WhitespaceMode.NORMALIZED,
    )


def _after_dropping(tree: LexborHTMLParser, chosen: list[LexborNode], rule: ContentRule) -> list[LexborNode]:
    if not rule.drop:
        return chosen
    dropped = [node for selector in rule.drop for node in tree.css(selector)]
    ids = {node.mem_id for node in dropped}
    kept = [node for node in chosen if node.mem_id not in ids and not is_inside(node, ids)]
    if kept:
        remove(dropped)
    return kept


def _cleaned(node: LexborNode) -> str:
    remove([each for each in node.css(_NEVER_CONTENT) if each.mem_id != node.mem_id])
    for block in node.css("pre"):
        block.unwrap_tags(["a"])  # in a code block, a link's syntax would become part of the code
        _name_language(block)
    for formula in outermost(node.css("math")):
        source = formula.css_first("annotation[encoding$=tex]")
        if formula.mem_id != node.mem_id and (
            tex := source.text() if source else formula.attributes.get("alttext")
        ):
            formula.replace_with(f"${tex.strip()}$")
    for script in node.css("sup, sub"):
        _mark_script(script)
    for table in node.css("table"):
        if table.css_first("th, caption"):
            continue
        if table.mem_id != node.mem_id and table.css_first(_IN_LAYOUT_TABLES):
            _replace_with_blocks(table)
        else:
            # Without a caption or header, the converter turns a table that has many links into a list.
            table.insert_child(table.parser.create_node("caption"))
    return node.html or ""


def _name_language(block: LexborNode) -> None:
    """Highlighters put the language on an element around the code, where the converter does not look."""
    for holder in islice(ancestors(block), 2):
        if found := re.search(r"\blanguage-[\w+#-]+", holder.attributes.get("class") or ""):
            block.attrs["class"] = found[0]


def _mark_script(script: LexborNode) -> None:
    """Without a mark, ten to the sixth would read as 106."""
    text = script.text()
    follows_digit = script.prev is not None and (script.prev.text_content or "")[-1:].isdigit()
    if not _ORDINAL_OR_MARK.fullmatch(text) and (script.tag == "sup" or follows_digit):
        script.insert_before("^" if script.tag == "sup" else "_")


def _replace_with_blocks(table: LexborNode) -> None:
    """A table that only lays out the page would have its headings and code squeezed into one line."""
    cells = [cell for section in table.iter() for row in section.iter() for cell in row.iter()]
    for cell in cells:
        block = table.parser.create_node("div")
        for child in list(cell.iter(include_text=True)):
            block.insert_child(child, move=True)
        table.insert_before(block, move=True)
    table.decompose(recursive=False)


def _with_placeholders(html: str) -> str:
    """Replaces text that would read as Markdown syntax. The library's escaping would also hit dots and dashes."""
    for placeholder in _PLACEHOLDERS.values():
        html = html.replace(placeholder, "\ufffd")
    return _CODE_OR_SYNTAX.sub(lambda match: match[0] if match["tag"] else _PLACEHOLDERS[match[0]], html)


def _with_escapes(markdown: str) -> str:
    for syntax, placeholder in _PLACEHOLDERS.items():
        markdown = markdown.replace(placeholder, "\\" + unescape(syntax))
    return markdown
