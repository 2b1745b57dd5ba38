//! The variables that a plugin or an extension provides to its servers' entries: its folders, and
//! the user's values for the settings that its manifest declares.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::base::problem::{Problem, Result};

const SETTING: &str = "user_config.";

#[derive(Clone)]
pub struct Bundle {
    folders: BTreeMap<&'static str, String>,
    declared: Value,
    answers: Value,
}

impl Bundle {
    pub fn new(folders: &[(&'static str, &Path)], declared: &Value, answers: &Value) -> Self {
        let folders = folders.iter().map(|(name, path)| (*name, path.display().to_string()));
        Self { folders: folders.collect(), declared: declared.clone(), answers: answers.clone() }
    }

    /// Returns the `CLAUDE_PLUGIN_*` folder variables, which a plugin's processes also get in their
    /// environment.
    pub fn exported(&self) -> impl Iterator<Item = (&str, &str)> {
        let folders = self.folders.iter().map(|(name, path)| (*name, path.as_str()));
        folders.filter(|(name, _)| name.starts_with("CLAUDE_PLUGIN_"))
    }

    /// Returns the values of `${name}`, or `None` if the plugin or extension does not define it. A
    /// setting may have several values.
    pub fn values(&self, name: &str) -> Option<Result<Vec<String>>> {
        match name.strip_prefix(SETTING) {
            Some(key) => Some(self.setting(key)),
            None => Some(Ok(vec![self.folders.get(name)?.clone()])),
        }
    }

    fn setting(&self, key: &str) -> Result<Vec<String>> {
        let declared = &self.declared[key];
        let answer = self.answers.get(key).unwrap_or(&declared["default"]);
        let is_hidden = match answer {
            Value::Null => !declared.is_object() || declared["sensitive"] == true,
            answer => answer.as_str().is_some_and(|text| text.starts_with("__encrypted__")),
        };
        if is_hidden || answer.is_null() && declared["required"] == true {
            let cause = format!("its setting \"{key}\" is unset, or only its client can read it");
            return Err(Problem::new(cause)
                .hint("set it in the client or, for a secret, define the server in ~/MCPs"));
        }
        let values = match answer {
            Value::Null => &[],
            Value::Array(values) => values.as_slice(),
            value => std::slice::from_ref(value),
        };
        Ok(values.iter().map(|value| self.text_of(value)).collect())
    }

    fn text_of(&self, value: &Value) -> String {
        let Value::String(text) = value else { return value.to_string() };
        let fill =
            |text: String, (name, path): (_, &String)| text.replace(&format!("${{{name}}}"), path);
        self.folders.iter().fold(text.clone(), fill)
    }
}
