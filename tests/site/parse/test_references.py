"""What pages and style sheets refer to."""

import random

import pytest
from selectolax.lexbor import LexborHTMLParser

from crawlerd.site.parse import references
from crawlerd.site.parse.references import MAX_REQUISITES, css_urls, srcset_urls
from crawlerd.site.parse.resolver import absolute

BASE = "https://example.org/"


def resolve(reference):
    return absolute(reference, BASE)


def loaded(markup):
    found = references.requisites_of_page(LexborHTMLParser(markup), resolve)
    return [url.removeprefix(BASE) for url in found.urls]


@pytest.mark.parametrize(
    ("value", "urls"),
    [
        ("", []),
        (" ,, ", []),
        ("a 1x,b 2x", ["a", "b"]),
        ("a, b,,, c,", ["a", "b", "c"]),
        ("w_1,h_2/a 100w,\n\tw_3,h_4/a 200w", ["w_1,h_2/a", "w_3,h_4/a"]),
        ("data:image/gif;base64,AA 1x, b 2x", ["data:image/gif;base64,AA", "b"]),
        ("a future(1, 2), b", ["a", "b"]),
        ("a\xa0b 1x", ["a\xa0b"]),
    ],
)
def test_srcset(value, urls):
    assert srcset_urls(value) == urls


@pytest.mark.parametrize(
    ("css", "urls"),
    [
        ("""a{b:url(a),URL( 'b' ),url("c"),url( d\n)}""", ["a", "b", "c", "d"]),
        ("""@import "a";@IMPORT'b' print;@import url(c);@import /* why */ "d";""", ["a", "b", "c", "d"]),
        ("""@import "a" supports(content: "no"); a{content:"no"}""", ["a"]),
        ("""/* url(no) */ a{content:"url(no)"; b:myurl(no); c:url(/*a*/)} /* url(no)""", ["/*a*/"]),
        ("""@font-face{src:local("no"),url(a) format("no"),url("b") format("no")}""", ["a", "b"]),
        ("""a{content:image-set("a" type("no"),url("b") 2x,"c" 3x) / "no"}""", ["a", "b", "c"]),
        ("""a{b:-webkit-image-set("a" 1x)}""", ["a"]),
        ("""@namespace svg url(no); @supports (b:url("no")) {a{b:url(a)}}""", ["a"]),
        (r"""a{b:url(a\).png),url("\62 \"c"),url(\0)}""", ["a).png", 'b"c', "\ufffd"]),
        ("""a{b:url("a\\\r\nb")}""", ["ab"]),
        (r""".bg-\[url\(\'no\'\)\]{b:url('a')} .q-\"{b:url(b)}""", ["a", "b"]),
        ("""a{b:url(not one);c:url(no"ne);d:url(a)}""", ["a"]),
        ("""a{b:url("broken\n);c:url(a)}""", ["a"]),
        ("""@import "cut""", ["cut"]),
        ("a{b:url(cut", ["cut"]),
    ],
)
def test_css(css, urls):
    assert list(css_urls(css)) == urls


@pytest.mark.parametrize(
    ("markup", "urls"),
    [
        ("<picture><source srcset='a 1x, b 2x'><img src=c srcset=d></picture>", "a b c d"),
        ("<link rel='Shortcut Icon' href=a><link rel=stylesheet href=b><link rel=next href=no>", "a b"),
        ("<link rel=preload imagesrcset='a 1x'><script src=b></script><a href=no>", "a b"),
        ("<video src=a poster=b><track src=c></video><object data=d></object><iframe src=e>", "a b c d e"),
        ("<body background=a><div background=no style='b:url(b)'><style>@import 'c';</style>", "a b c"),
        ("<svg><use href='#own'/><use href='a#icon'/><image xlink:href='b'/></svg>", "a b"),
        ("<img src=''><img src><img src='data:,x'><img src=javascript:x><img src=' a '><img src=a>", "a"),
    ],
)
def test_what_a_page_loads(markup, urls):
    assert loaded(markup) == urls.split()


def test_a_link_in_svg_is_a_target():
    tree = LexborHTMLParser("<svg><a xlink:href='a#b' xml:id=c></a></svg>")
    assert references.targets_of_page(tree, resolve).urls == [f"{BASE}a#b"]
    assert references.ids_of_page(tree) is not None


@pytest.mark.parametrize("count", [MAX_REQUISITES, MAX_REQUISITES + 1])
def test_the_limit_is_reported(count):
    found = references.requisites_of_css("".join(f"url({n}) url(0)" for n in range(count)), resolve)
    assert (len(found.urls), found.is_capped) == (MAX_REQUISITES, count > MAX_REQUISITES)


def test_any_urls_written_as_a_srcset_are_read_back():
    rng = random.Random(1)
    for _ in range(1000):
        urls = ["a" + "".join(rng.choices("b,()/é\xa0", k=rng.randrange(6))) + "z" for _ in range(3)]
        ends = [", ", " ,", " 2x,", "\n100w ,\t", ",, ", " f(a, b),"]
        assert srcset_urls("".join(url + rng.choice(ends) for url in urls)) == urls


def test_any_urls_written_as_css_are_read_back():
    rng = random.Random(2)
    forms = ["a{b:url(%s)}", "a{b:url( '%s' )}", '@import "%s";', 'a{b:image-set("%s" 1x)}']
    noise = ["/* ' url(no) */", 'a{content:"\\" url(no) /*"}', ".a\\'b{}", "\r\n", ""]
    for _ in range(1000):
        urls = ["".join(rng.choices("ab1/*;{}é()'\"\\ \n", k=rng.randint(1, 8))) for _ in range(3)]
        escaped = ["".join(f"\\{ord(c):x} " if c in "()'\"\\ \n" else c for c in url) for url in urls]
        assert list(css_urls("".join(rng.choice(noise) + rng.choice(forms) % e for e in escaped))) == urls


@pytest.mark.parametrize(
    "piece", [",", "\xa0", "\v", " ", "a (", "url(", "url( ", "/*", '"', "\\", "@import ", "f("]
)
def test_long_repeats_are_read_once(piece):
    """A reader that went back over its input would not finish within the suite's timeout."""
    text = piece * (400_000 // len(piece))
    assert sum(map(len, srcset_urls(f"a,{text}"))) <= len(text) + 2
    assert sum(map(len, css_urls(f"url({text}"))) + sum(map(len, css_urls(text))) <= 2 * len(text)


def test_nested_styles_are_read_once():
    assert loaded("<svg>" + f"<style>{'a{b:url(a)}' * 20}" * 2000) == ["a"]
