//! The servers of Claude Desktop's enabled extensions.

use std::path::{MAIN_SEPARATOR_STR, Path};

use serde_json::{Map, Value};

use super::bundle::Bundle;
use super::dialect::Dialect;
use super::listing::Listing;
use super::scan::Scan;
use crate::os::{SYSTEM, System};

const PLATFORM: &str = match SYSTEM {
    System::Linux => "linux",
    System::MacOs => "darwin",
    System::Windows => "win32",
};

pub fn extensions(app: &Path, scan: &Scan<'_>) -> Vec<Listing> {
    let folders = scan.files.folders_in(&app.join("Claude Extensions"));
    folders.iter().filter_map(|folder| extension(app, folder, scan)).collect()
}

fn extension(app: &Path, folder: &Path, scan: &Scan<'_>) -> Option<Listing> {
    let id = folder.file_name()?.to_str()?;
    let settings = scan.document(&app.join(format!("Claude Extensions Settings/{id}.json")))?;
    if settings.value["isEnabled"] != true {
        return None;
    }
    let file = folder.join("manifest.json");
    let manifest = &scan.document(&file)?.value;
    let name = manifest["name"].as_str().unwrap_or(id).to_owned();
    let home = &scan.environment.home;
    let folders = [
        ("__dirname", folder),
        ("HOME", home),
        ("DESKTOP", &home.join("Desktop")),
        ("DOCUMENTS", &home.join("Documents")),
        ("DOWNLOADS", &home.join("Downloads")),
        ("pathSeparator", Path::new(MAIN_SEPARATOR_STR)),
        ("/", Path::new(MAIN_SEPARATOR_STR)),
    ];
    let entries = Map::from_iter([(name, entry(manifest))]);
    let mut listing = Listing::new(&file, Dialect::ClaudeDesktop, entries);
    listing.bundle =
        Some(Bundle::new(&folders, &manifest["user_config"], &settings.value["userConfig"]));
    Some(listing)
}

fn entry(manifest: &Value) -> Value {
    let common = &manifest["server"]["mcp_config"];
    let fields = [common, &common["platform_overrides"][PLATFORM]];
    let fields = fields.into_iter().filter_map(Value::as_object).flatten();
    let description = ("description".to_owned(), manifest["description"].clone());
    fields.map(|(key, value)| (key.clone(), value.clone())).chain([description]).collect()
}
