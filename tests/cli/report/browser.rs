//! The page as a real browser reads and prints it.

use super::{Page, hostile_runs};

#[test]
#[ignore = "needs chromium and pdftotext"]
fn a_browser_finds_no_markup_in_users_text_and_prints_the_whole_page() {
    let sandbox = hostile_runs();
    let written = Page::of(&sandbox, "one two three<x-evil> --title <x-evil>");
    let chromium =
        "chromium --headless --no-sandbox --disable-background-networking --user-data-dir=profile";
    let parsed = Page(sandbox.sh(&format!("{chromium} --dump-dom \"file://$PWD/page.html\"")));
    // A browser need not escape `<` in an attribute.
    let tags = |page: &Page| page.all(r#"<([a-z][\w-]*)(?: [\w-]+="[^"]*")*/?>"#);
    assert_eq!(tags(&parsed), tags(&written));
    assert!(!tags(&parsed).contains(&"x-evil".to_owned()));

    sandbox.sh(&format!("{chromium} --print-to-pdf=page.pdf \"file://$PWD/page.html\""));
    let printed = sandbox.sh("pdftotext page.pdf -");
    for text in ["<x-evil>", "failed a step", "rate over time", "Provenance", "Made by pipe"] {
        assert!(printed.contains(text), "no {text} in {printed}");
    }
}
