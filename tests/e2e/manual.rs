//! The manual, as a reader follows it.

use std::fs;
use std::path::Path;

/// As GitHub makes it from a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, section) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_section = || {
        let text = fs::read_to_string(&target).unwrap();
        text.lines().any(|line| line.starts_with('#') && anchor(line) == section)
    };
    target.exists() && (section.is_empty() || has_section())
}

#[test]
fn every_link_leads_to_a_file_and_a_section() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let entries = [root, &root.join("docs"), &root.join("docs/guides")]
        .map(|folder| fs::read_dir(folder).unwrap());
    let files = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut followed = 0;
    for page in files.filter(|file| file.extension().is_some_and(|it| it == "md")) {
        let prose: String = fs::read_to_string(&page).unwrap().split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            assert!(leads_somewhere(&page, link), "{} links to {link}", page.display());
            followed += 1;
        }
    }
    assert!(followed > 100, "only {followed} links were found");
}
