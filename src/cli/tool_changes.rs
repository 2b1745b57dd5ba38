//! `mcp-bridge servers changes` and `servers accept`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use futures::{StreamExt, stream};

use super::progress::StepDisplay;
use super::{Format, printer, with_bridge};
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::base::text::{counted, escape_controls};
use crate::bridge::Lifetime;
use crate::catalog::changes::ToolChange;
use crate::catalog::servers::{STARTED_AT_ONCE, restarts};
use crate::messages::upstream::Purpose;

pub async fn show(names: &[String], format: &Format, settings: Settings) -> Result<ExitCode> {
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let (server_list, store) = (tenant.server_list(), &tenant.storage().tool_changes);
        let servers = match names {
            [] => server_list.servers.values().cloned().collect(),
            names => server_list.find_all(names)?,
        };
        let display = StepDisplay::new();
        let origin = display.origin();
        let looks = stream::iter(&servers).map(async |server| {
            // A change that a running bridge has seen may not show in a fresh start of the server.
            let mut failure = None;
            if store.pending(&server.name)?.is_empty() {
                failure = server.connect(&origin, Purpose::Index).await.err();
            }
            Ok((&server.name, store.pending(&server.name)?, failure))
        });
        let looks: Vec<Result<_>> = looks.buffered(STARTED_AT_ONCE).collect().await;
        drop(display);
        let mut changed = BTreeMap::new();
        for look in looks {
            let (server, changes, failure) = look?;
            if let Some(problem) = failure {
                printer::remark(format!("warning: {}", problem.for_the_user()));
            }
            changed.extend((!changes.is_empty()).then_some((server, changes)));
        }
        format.print(&changed, || {
            if changed.is_empty() {
                printer::remark("No tool has changed.");
            }
            for (server, changes) in &changed {
                print_changes(server, changes);
                let quoted = shlex::try_quote(server).unwrap_or_default();
                printer::line(escape_controls(&format!(
                    "To accept: mcp-bridge servers accept {quoted}"
                )));
            }
        });
        Ok(ExitCode::SUCCESS)
    })
    .await
}

pub async fn accept(name: &str, settings: Settings) -> Result<ExitCode> {
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let (server, storage) = (tenant.server_list().find(name)?, tenant.storage());
        let (name, changes) = (&server.name, storage.tool_changes.accept(&server.name, None)?);
        if changes.is_empty() {
            printer::line(escape_controls(&format!(
                "No change of {name} is waiting to be accepted."
            )));
            return Ok(ExitCode::SUCCESS);
        }
        print_changes(name, &changes);
        restarts::request(name, &storage.database, &tenant.settings().paths)?;
        let count = counted(changes.len(), "changed tool");
        printer::line(escape_controls(&format!(
            "Accepted {count}. Running bridges restart {name}."
        )));
        Ok(ExitCode::SUCCESS)
    })
    .await
}

fn print_changes(server: &str, changes: &[ToolChange]) {
    for change in changes {
        change.lines(server).for_each(|line| printer::line(escape_controls(&line)));
    }
}
