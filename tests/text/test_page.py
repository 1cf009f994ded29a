"""The HTML page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

from tdsl.command.main import main
from tdsl.lowering.text.page import render_page

SOURCE = """\
def f(a: u8[H, W], b: u8[H, W]):
    # </div><script>document.title = "taken"</script><img src=x onerror="document.title = 'taken'"> $code
    assert W != 7, "</div><script>document.title = 'taken'</script>"
    gap = sub(a, b)
    mixed = gap ^ a
    return mixed & b
"""

CLICKS = """
const texts = selector => [...document.querySelectorAll(selector)].map(each => each.textContent).join("\\n");
const seen = {title: document.title, source: texts("#source .row"), passes: texts("summary")};
seen.loaded = performance.getEntriesByType("resource").length;
for (const line of [4, 5]) {
  document.querySelector(`#source [data-line="${line}"]`).click();
  seen[line] = {source: texts("#source .chosen"), ir: texts("#passes div.chosen"), code: texts("#code .chosen")};
}
seen.colour = getComputedStyle(document.querySelector("#code .chosen")).backgroundColor;
seen.tokens = ["#source .keyword", "#source .type", "#passes .keyword", "#code .type", "#code .call"].map(texts);
seen.inks = new Set([...document.querySelectorAll("#code span")].map(each => getComputedStyle(each).color)).size;
"""
FINDING = """
const seen = {drawn: document.querySelectorAll(".row").length};
const box = Object.assign(document.getElementById("find"), {value: "value_49000 "});
box.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
const found = document.querySelector("#code .chosen"), place = found.getBoundingClientRect();
Object.assign(seen, {found: found.textContent, number: found.dataset.mark});
seen.inView = 0 < place.top && place.top < innerHeight;
"""
REPORT = """
document.body.innerHTML = "<pre></pre>";
document.querySelector("pre").textContent = JSON.stringify(seen);
"""


def in_browser(page, script):
    page.write_text(page.read_text().replace("</body>", f"<script>{script}{REPORT}</script></body>"))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [shutil.which("chromium") or "chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", shown, re.DOTALL)[1]))


def test_choosing_a_line_highlights_what_it_became(tmp_path):
    source, page = tmp_path / "f.tdsl", tmp_path / "page.html"
    source.write_text(SOURCE)
    assert main(["ir", str(source), "--html", "--target", "neon", "-o", str(page)]) == 0
    seen = in_browser(page, CLICKS)

    assert (seen["title"], seen["source"], seen["loaded"]) == ("f on neon", SOURCE, 0)
    assert re.search(r"vectorize \+\d+ -\d+", seen["passes"])
    assert seen["4"]["source"] == "    gap = sub(a, b)"
    assert "sat_sub" in seen["4"]["ir"] and "sat_sub" not in seen["5"]["ir"]
    assert "vqsubq_u8" in seen["4"]["code"] and "vqsubq_u8" not in seen["5"]["code"]
    assert "veorq_u8" in seen["5"]["code"]
    assert seen["colour"] != "rgba(0, 0, 0, 0)"
    for tokens, word in zip(seen["tokens"], ("assert", "u8", "stage", "uint8x16_t", "veorq_u8")):
        assert word in tokens.split()
    assert seen["inks"] >= 4


def test_a_long_listing_is_drawn_only_where_it_is_looked_at(tmp_path):
    code = "".join(f"    const float value_{k} = 0;\n" for k in range(50_000))
    (page := tmp_path / "page.html").write_text(render_page("long", "", [], code))
    seen = in_browser(page, FINDING)
    assert seen.pop("drawn") < 1000
    assert seen == {"found": "\tconst float value_49000 = 0;", "number": "49001", "inView": True}
