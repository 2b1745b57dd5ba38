//! Gives a workflow its own installation of the versions that the user had when they approved it.

use std::collections::{BTreeMap, BTreeSet};

use super::installer::Listener;
use super::requirement::{from_the_user, project_name};
use super::{Package, Packages, Requested};
use crate::base::problem::Result;

pub struct Pin {
    /// Installs the present version of the package again.
    pub requirement: String,
    pub is_requested: bool,
}

impl Packages<'_> {
    /// Returns the installed packages by name.
    pub async fn pins(&self) -> Result<BTreeMap<String, Pin>> {
        let requested = self.requested().await?;
        let pin = |Package { name, version, requested: is_requested }| {
            let asked = requested.get(&name).map_or("", String::as_str);
            let extras = asked.find('[').zip(asked.find(']'));
            let extras = extras.and_then(|(start, end)| asked.get(start..=end)).unwrap_or_default();
            let requirement = match asked.ends_with(".whl") {
                true => asked.to_owned(),
                false => format!("{name}{extras}=={version}"),
            };
            (name, Pin { requirement, is_requested })
        };
        Ok(self.installed().await?.into_iter().map(pin).collect())
    }

    /// Makes the installation hold `wanted` and what that needs, and nothing else. It does nothing
    /// if that is so already.
    pub async fn replace(&self, wanted: &BTreeSet<String>, listener: Listener<'_>) -> Result<()> {
        let wanted = Requested::from_iter(wanted.iter().map(|it| (project_name(it), it.clone())));
        let _lock = self.lock(listener).await?;
        if wanted == self.requested().await? {
            return Ok(());
        }
        for requirement in wanted.values() {
            from_the_user(requirement, &self.settings.environment)?;
        }
        self.rebuild(&wanted, &[], listener).await
    }
}
