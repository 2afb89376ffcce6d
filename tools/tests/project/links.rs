//! The docs point to files and headings that exist.

use std::fs;

use regex_lite::Regex;

/// The name by which a link reaches a heading.
fn anchor(heading: &str) -> String {
    let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    text.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let (mut followed, mut broken) = (0, Vec::new());
    for page in ["README.md", "SPEC.md", "docs"].iter().flat_map(|at| crate::files_in(at, ".md")) {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = |wanted: &str| {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !target.exists() || found.get(2).is_some_and(|name| !has_heading(name.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            followed += 1;
        }
    }
    assert!(followed > 50 && broken.is_empty(), "of {followed}: {broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = fs::read_to_string(crate::root().join("README.md")).unwrap();
    for page in crate::files_in("docs", ".md") {
        let name = page.strip_prefix(crate::root()).unwrap().display();
        assert!(readme.contains(&format!("]({name}) |")), "{name}");
    }
}
