//! What the forms on the workflows' pages do.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::{Extension, Form};
use indexmap::IndexMap;
use serde::Deserialize;

use crate::base::problem::{Problem, Result};
use crate::base::request::RequestId;
use crate::base::sync;
use crate::consent::requests::Matter;
use crate::console::page::{Page, Section};
use crate::console::state::{Console, Shared};
use crate::workflows::{
    Arguments, Audience, Invocation, Proposal, Schedule, Trigger, Workflow, WorkflowStore,
};

/// Starts the name of an argument's field, so that a parameter may have any name.
pub const ARGUMENT_PREFIX: &str = "argument.";
const CLIENT: &str = "mcp-bridge console";

type Answered = Result<Redirect, Page>;

#[derive(Deserialize)]
#[serde(transparent)]
pub struct Fields(IndexMap<String, String>);

impl Fields {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn list(&self, name: &str) -> Vec<String> {
        let items = self.get(name).unwrap_or_default().split(',').map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    fn arguments_of(&self, workflow: &Workflow) -> Result<Arguments> {
        let filled = self.0.iter().filter(|(_, value)| !value.is_empty());
        let typed = filled
            .filter_map(|(name, value)| Some((name.strip_prefix(ARGUMENT_PREFIX)?, &**value)));
        workflow.signature().read(typed)
    }
}

async fn attempt<T: Send + 'static>(
    console: Arc<Console>,
    work: impl FnOnce(&Console, &WorkflowStore) -> Result<T> + Send + 'static,
) -> Result<T, Page> {
    let done = sync::blocking(move || work(&console, &console.tenant.storage().workflows)).await;
    done.flatten()
        .map_err(|problem| Page::problem(Section::Workflows, StatusCode::CONFLICT, &problem))
}

fn page_of(workflow: &Workflow) -> Redirect {
    Redirect::to(&format!("/workflows/{}", workflow.name))
}

pub async fn run(
    Extension(console): Shared,
    Path(name): Path<String>,
    Form(fields): Form<Fields>,
) -> Answered {
    let preparing = attempt(console.clone(), move |_, store| {
        let workflow = store.find(&name)?;
        if fields.get("version").is_some_and(|shown| shown != workflow.version.number.to_string()) {
            return Err(
                Problem::new("the workflow changed while it was shown").hint("look at it again")
            );
        }
        let arguments = fields.arguments_of(&workflow)?;
        Ok(Invocation::new(workflow, arguments, Trigger::Console)?
            .dry(fields.get("mode") == Some("dry")))
    });
    let invocation = preparing.await?;
    let page = page_of(&invocation.workflow);
    console.tenant.start_unattended(invocation, CLIENT).await;
    Ok(page)
}

pub async fn schedule(
    Extension(console): Shared,
    Path(name): Path<String>,
    Form(fields): Form<Fields>,
) -> Answered {
    attempt(console, move |console, store| {
        let (arguments, cron) =
            (fields.arguments_of(&store.find(&name)?)?, fields.get("cron").unwrap_or_default());
        let mut schedule = Schedule::new(
            cron,
            fields.get("zone"),
            arguments,
            &console.tenant.settings().environment,
        )?;
        schedule.on_failure = fields.get("on_failure").map(str::to_owned);
        Ok(page_of(&store.set_schedule(&name, Some(schedule))?))
    })
    .await
}

pub async fn share(
    Extension(console): Shared,
    Path(name): Path<String>,
    Form(fields): Form<Fields>,
) -> Answered {
    attempt(console, move |_, store| {
        let (workflow, users, groups) =
            (store.find(&name)?, fields.list("users"), fields.list("groups"));
        store.shares.set(&workflow, Audience { users, groups }).map(|()| page_of(&workflow))
    })
    .await
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Change {
    Pause,
    Resume,
    Publish,
    Unpublish,
    Unschedule,
    Cancel,
    Remove,
}

#[derive(Deserialize)]
pub struct ChangeForm {
    change: Change,
}

pub async fn change(
    Extension(console): Shared,
    Path(name): Path<String>,
    Form(form): Form<ChangeForm>,
) -> Answered {
    attempt(console, move |_, store| {
        let workflow = match form.change {
            Change::Pause => store.set_paused(&name, true),
            Change::Resume => store.set_paused(&name, false),
            Change::Publish => store.set_published(&name, true),
            Change::Unpublish => store.set_published(&name, false),
            Change::Unschedule => store.set_schedule(&name, None),
            Change::Cancel => store.find(&name).and_then(|it| store.cancel_runs(&it).map(|_| it)),
            Change::Remove => return store.remove(&name).map(|_| Redirect::to("/workflows")),
        };
        workflow.map(|workflow| page_of(&workflow))
    })
    .await
}

#[derive(Deserialize)]
pub struct ReviewForm {
    /// The version to restore. Without one, the shared version is reviewed.
    version: Option<u32>,
}

/// Opens a request for approval, so that every new version is reviewed on the same page.
pub async fn review(
    Extension(console): Shared,
    Path(name): Path<String>,
    Form(form): Form<ReviewForm>,
) -> Answered {
    attempt(console, move |console, store| {
        let (name, definition) = match form.version {
            Some(number) => (name.clone(), store.version(&store.find(&name)?, number)?.definition),
            None => {
                let offer = store.shares.offer(&name, &console.tenant.rules().groups)?;
                let offer =
                    offer.ok_or_else(|| Problem::new("no such workflow is shared with you"))?;
                (offer.name, offer.definition)
            }
        };
        let matter =
            Matter::Workflow(Proposal::new(&name, definition, store.get(&name)?.as_ref()).into());
        let approvals = &console.tenant.storage().approvals;
        let request = approvals.draft(matter, "", Proposal::RULE, CLIENT, &RequestId::random());
        // An earlier answer that nothing has used would keep the request from opening again.
        approvals.take_answer(&request)?;
        approvals.open(&request)?;
        Ok(Redirect::to(&format!("/approvals/{}", request.id)))
    })
    .await
}
