"""A Vue application with eleven routes. Every path serves the same empty shell, and the words come from an API."""

import json
from pathlib import Path

VUE = Path("/usr/share/javascript/vue/vue.min.js")
SHELL = """<!doctype html><title>Loading</title><link rel=stylesheet href=/shop.css>
<div id=app></div><img src=/logo.png>
<footer><a href="https://imprint.invalid/">Imprint</a> <a href="mailto:shop@mill.example">Write to us</a></footer>
<script src=/vue.js></script><script src=/shop.js></script>"""
APPLICATION = """
new Vue({
  el: '#app',
  data: {page: null},
  created() { this.show(); addEventListener('popstate', this.show); },
  methods: {
    go(path) { history.pushState(null, '', path); this.show(); },
    async show() {
      this.page = await (await fetch('/api' + location.pathname)).json();
      document.title = this.page.title;
      const data = document.head.appendChild(document.createElement('script'));
      data.type = 'application/ld+json';
      data.textContent = JSON.stringify({'@type': 'Product', name: this.page.title});
    },
  },
  template: `<main v-if="page"><h1>{{ page.title }}</h1><p>{{ page.text }}</p>
    <a v-for="path in page.links" :href="path" @click.prevent="go(path)">{{ path }}</a></main>`,
});
"""


def describe(host, path, title, links=()):
    text = f"{title} is milled on stone, and sold in bags of one, five and twenty-five kilos. " * 2
    host.put(f"/api{path}", json.dumps({"title": title, "text": text, "links": list(links)}))


def serve_shop(host, products=10):
    """Returns each route's title."""
    titles = {"/": "The mill"} | {f"/flour/{number}": f"Flour {number}" for number in range(products)}
    host.put("/vue.js", VUE.read_bytes(), "text/javascript")
    host.put("/shop.js", APPLICATION, "text/javascript")
    host.put("/shop.css", "h1 { color: brown }", "text/css")
    host.put("/logo.png", b"\x89PNG", "image/png")
    for path, title in titles.items():
        host.put(path, SHELL, "text/html")
        describe(host, path, title, titles if path == "/" else ["/"])
    return titles
