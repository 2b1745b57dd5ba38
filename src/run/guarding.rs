//! Applies the guard to one run: it labels what enters the sandbox, and objects to calls.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indexmap::{IndexMap, IndexSet};
use tokio::sync::OnceCell;

use super::outgoing::{Operation, Request};
use super::scope::Scope;
use crate::base::problem::Result;
use crate::base::request::label::{Label, Level};
use crate::base::secrets::Secrets;
use crate::base::{sync, text};
use crate::consent::guard::{
    Arguments, CallKind, Guard, Incoming, PathsNamed, ProtectedPaths, SessionLabels, addresses,
    names, targets,
};
use crate::consent::policy::{Action, Decision, Rules, Trust};
use crate::consent::remembered::{Allowance, RememberedStore};
use crate::upstream::tools::Tool;
use crate::workflows::Invocation;

/// With more, a question could not show all that `allow_always` would cover.
const MOST_REMEMBERED_TARGETS: usize = 100;
const REASONS_SHOWN: usize = 10;
const TARGETS_SHOWN: usize = 10;
const SHOWN_CHARS: usize = 300;

pub struct RunGuard<'a> {
    scope: &'a Scope<'a>,
    guard: &'a Guard,
    pub session: &'a Arc<SessionLabels>,
    pub remembered: &'a RememberedStore,
    protected: OnceCell<Arc<ProtectedPaths>>,
    has_changed_descriptions: AtomicBool,
}

/// Why the guard stops one call.
pub struct Objection {
    pub action: Action,
    cause: Cause,
    /// The call's tool and targets.
    allowance: Allowance,
    /// Those that no remembered answer has for this tool.
    new_targets: BTreeSet<String>,
}

enum Cause {
    Write { after: Label },
    MadeUpAddress { after: Label, address: String },
    ProtectedPath { path: PathBuf, part_of: &'static str },
}

/// What the guard adds to a question.
#[derive(Default)]
pub struct Explanation {
    pub reasons: Vec<String>,
    /// What `allow_always` would remember. Empty if that answer is not offered.
    pub always: Vec<Allowance>,
    /// Whether an earlier `allow_for_run` does not answer it.
    pub must_be_asked: bool,
}

impl fmt::Display for Explanation {
    /// Whole lines, or nothing.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reasons.iter().try_for_each(|reason| writeln!(formatter, "{reason}"))?;
        self.always.iter().try_for_each(|allowance| {
            let allowance = allowance.to_string();
            writeln!(formatter, "allow_always covers {}.", text::escape_controls(&allowance))
        })
    }
}

impl Objection {
    pub fn decision(&self) -> Decision {
        Decision { action: self.action, rule: format!("guard = \"{}\"", self.action) }
    }

    pub fn reason(&self) -> String {
        let reason = match &self.cause {
            Cause::Write { after } => format!("The model wrote this code after reading {after}."),
            Cause::MadeUpAddress { after, .. } => format!(
                "The model wrote this code after reading {after}, and no result has held this web address."
            ),
            Cause::ProtectedPath { path, part_of } => {
                format!("It names {}, which is part of {part_of}.", path.display())
            }
        };
        text::escape_controls(&reason).into_owned()
    }

    fn can_be_remembered(&self) -> bool {
        !matches!(self.cause, Cause::ProtectedPath { .. })
            && !names::says_it_deletes(&self.allowance.tool)
    }
}

impl<'a> RunGuard<'a> {
    pub fn new(
        scope: &'a Scope,
        guard: &'a Guard,
        session: &'a Arc<SessionLabels>,
        remembered: &'a RememberedStore,
    ) -> Self {
        let (protected, has_changed_descriptions) = Default::default();
        Self { scope, guard, session, remembered, protected, has_changed_descriptions }
    }

    /// `received` is the result of `request`, or the text of its error.
    pub fn note_result(&self, request: &Request<'_>, rules: &Rules, received: &[u8]) {
        let level = match rules.trust(request.subject()) {
            Some(Trust::Trusted) => Level::Nothing,
            None if is_closed_world(request) => Level::Local,
            Some(Trust::Untrusted) | None => Level::Outside,
        };
        self.session.take_in_result(&Incoming {
            level,
            server: &request.server.name,
            tool: request.name(),
            is_read: is_read(request, rules),
            sent: &request.arguments,
            received,
        });
        // Code that no text could have hijacked gains nothing by having its own address echoed.
        let is_labelled = self.session.author_level() > Level::Nothing;
        self.guard
            .results
            .lock()
            .keep(received, if is_labelled { &request.arguments } else { b"" });
    }

    pub async fn note_projects_read(&self, is_code: bool) {
        let label = self.guard.projects.note_read(self.session).await;
        if is_code {
            self.session.take_in_code(&label);
        }
    }

    /// For documentation or a refusal that code gets from the bridge.
    pub fn note_our_text(&self, text: &[u8]) {
        if !self.has_changed_descriptions.load(Ordering::Relaxed) {
            self.scope.submission.conversation.note_our_text(text);
        }
    }

    /// For a description that code gets, and that has changed since the person accepted it.
    pub fn note_changed_description(&self, server: &str, tool: &str) {
        self.has_changed_descriptions.store(true, Ordering::Relaxed);
        let source = format!("the changed description of {server}/{tool}");
        self.session.take_in_text(&Label::new(Level::Outside, source));
    }

    /// `None` if the guard lets the call go.
    pub async fn review(&self, request: &Request<'_>, rules: &Rules) -> Result<Option<Objection>> {
        let action = rules.guard();
        if action == Action::Allow {
            return Ok(None);
        }
        let is_read = is_read(request, rules);
        let protected = if is_read { None } else { self.protected_path_in(request).await? };
        let cause = match protected {
            Some((path, part_of)) => Cause::ProtectedPath { path, part_of },
            None => match self.cause_in_the_table(request, is_read)? {
                Some(_)
                    if rules.guard_for(request.subject(), &request.arguments) == Action::Allow =>
                {
                    return Ok(None);
                }
                Some(cause) => cause,
                None => return Ok(None),
            },
        };
        let (server, tool) = (request.server.name.clone(), request.name().to_owned());
        let secrets = Secrets::of(self.scope.settings);
        let targets = targets::of_call(&Arguments::parse(&request.arguments)?);
        let targets = targets.iter().map(|target| secrets.redact(target).into_owned()).collect();
        let allowance = Allowance { server: server.clone(), tool: tool.clone(), targets };
        let store = self.remembered.clone();
        // If the answers cannot be read, the person is asked again.
        let known = sync::blocking(move || store.known(&server, &tool)).await.flatten().ok();
        let is_new = |target: &&String| known.as_ref().is_none_or(|known| !known.has(target));
        let new_targets = allowance.targets.iter().filter(is_new).cloned().collect();
        let objection = Objection { action, cause, allowance, new_targets };
        let is_remembered = action == Action::Ask
            && objection.can_be_remembered()
            && known.is_some_and(|known| known.covers(&objection.allowance.targets));
        Ok((!is_remembered).then_some(objection))
    }

    /// Reviews a call of a workflow as one call of a tool that does all that the workflow may.
    pub fn review_workflow(
        &self,
        invocation: &Invocation,
        rules: &Rules,
    ) -> Result<Option<Objection>> {
        let (action, after, access) =
            (rules.guard(), self.session.author(), invocation.workflow.access());
        if action == Action::Allow || after.is_nothing() {
            return Ok(None);
        }
        let json = crate::base::json::encode_bytes(&invocation.arguments);
        let arguments = Arguments::parse(&json)?;
        let address =
            access.is_open_world().then(|| self.made_up_address_among(&arguments)).flatten();
        let kind = match (access.may_write(), &address) {
            (false, None) => CallKind::Read,
            (true, None) if !access.tools.iter().any(|it| it.writes && it.is_open_world) => {
                CallKind::LocalWrite
            }
            _ => CallKind::Outbound,
        };
        if !kind.is_stopped_after(after.level) {
            return Ok(None);
        }
        let cause = match address.filter(|_| !access.may_write()) {
            Some(address) => Cause::MadeUpAddress { after, address },
            None => Cause::Write { after },
        };
        let (tool, targets) =
            (invocation.workflow.name.clone(), BTreeSet::from_iter(targets::of_call(&arguments)));
        let allowance = Allowance { server: "workflow".to_owned(), tool, targets };
        Ok(Some(Objection { action, cause, allowance, new_targets: BTreeSet::new() }))
    }

    fn cause_in_the_table(&self, request: &Request<'_>, is_read: bool) -> Result<Option<Cause>> {
        let level = self.session.author_level().max(request.recorded_by.level);
        if level == Level::Nothing {
            return Ok(None);
        }
        let address = if is_read { self.made_up_address_in(request)? } else { None };
        let kind = match (is_read, &address) {
            (true, None) => CallKind::Read,
            (false, _) if is_closed_world(request) => CallKind::LocalWrite,
            _ => CallKind::Outbound,
        };
        Ok(kind.is_stopped_after(level).then(|| {
            let after = Label::strictest([&self.session.author(), &request.recorded_by]);
            match address {
                Some(address) => Cause::MadeUpAddress { after, address },
                None => Cause::Write { after },
            }
        }))
    }

    fn made_up_address_in(&self, request: &Request<'_>) -> Result<Option<String>> {
        if is_closed_world(request) || !addresses::may_be_in(&request.arguments) {
            return Ok(None);
        }
        Ok(self.made_up_address_among(&Arguments::parse(&request.arguments)?))
    }

    fn made_up_address_among(&self, arguments: &Arguments) -> Option<String> {
        let mut results = self.guard.results.lock();
        addresses::in_call(arguments).find(|it| !results.have_held(it)).map(str::to_owned)
    }

    async fn protected_path_in(
        &self,
        request: &Request<'_>,
    ) -> Result<Option<(PathBuf, &'static str)>> {
        let (settings, definition) = (self.scope.settings, request.server.definition());
        let endpoint = &definition.launch.endpoint;
        let Some(paths) = PathsNamed::by(&request.arguments, endpoint, &settings.environment)?
        else {
            return Ok(None);
        };
        let listing = || {
            let settings = settings.clone();
            sync::blocking(move || Arc::new(ProtectedPaths::of(&settings)))
        };
        let protected = self.protected.get_or_try_init(listing).await?.clone();
        sync::blocking(move || protected.find(paths)).await
    }

    /// For one call, or for all the writes of a plan.
    pub fn explain(&self, objections: &[Objection]) -> Explanation {
        if objections.is_empty() {
            return Explanation::default();
        }
        let mut reasons = IndexSet::new();
        for objection in objections {
            if reasons.len() >= REASONS_SHOWN {
                break;
            }
            reasons.insert(objection.reason());
            if let Cause::MadeUpAddress { address, .. } = &objection.cause {
                reasons.insert(format!("Web address: {}", shown(address)));
            }
        }
        reasons.extend(self.odd_targets(objections));
        let secrets = Secrets::of(self.scope.settings);
        Explanation {
            reasons: reasons.iter().map(|reason| secrets.redact(reason).into_owned()).collect(),
            always: allowances(objections),
            must_be_asked: objections
                .iter()
                .any(|it| matches!(it.cause, Cause::ProtectedPath { .. })),
        }
    }

    /// A line for each target that is new or stands in the text that was read, the oddest first.
    fn odd_targets(&self, objections: &[Objection]) -> Vec<String> {
        let all = BTreeSet::from_iter(objections.iter().flat_map(|it| &it.allowance.targets));
        let new = BTreeSet::from_iter(objections.iter().flat_map(|it| &it.new_targets));
        let in_text = self.scope.submission.conversation.targets_shown(all.into_iter());
        let kinds = [
            (&in_text & &new, "is new, and appears in that text"),
            (&in_text - &new, "appears in that text"),
            (&new - &in_text, "is new"),
        ];
        let lines = kinds.iter().flat_map(|(targets, what)| {
            targets.iter().map(move |target| format!("Target {} {what}.", shown(target)))
        });
        let mut lines = Vec::from_iter(lines);
        if let Some(more @ 2..) = lines.len().checked_sub(TARGETS_SHOWN) {
            lines.truncate(TARGETS_SHOWN);
            lines.push(format!("{more} more targets are new or appear in that text."));
        }
        lines
    }
}

fn shown(value: &str) -> String {
    text::escape_controls(&text::excerpt(value, SHOWN_CHARS)).into_owned()
}

/// One for each tool's targets, and one more for a tool that is also called with none.
fn allowances(objections: &[Objection]) -> Vec<Allowance> {
    let mut by_tool = IndexMap::<_, Allowance>::new();
    for Objection { allowance, .. } in objections.iter().filter(|it| it.can_be_remembered()) {
        let key = (&allowance.server, &allowance.tool, allowance.targets.is_empty());
        let joined = by_tool.entry(key).or_insert_with(|| allowance.clone());
        joined.targets.extend(allowance.targets.iter().cloned());
    }
    let targets: usize = by_tool.values().map(|allowance| allowance.targets.len()).sum();
    by_tool.into_values().filter(|_| targets <= MOST_REMEMBERED_TARGETS).collect()
}

/// Wider than the policy's idea of a read, which never goes by a name.
fn is_read(request: &Request<'_>, rules: &Rules) -> bool {
    let is_read_by_name = |tool: &Tool| {
        *tool.is_read_by_name.get_or_init(|| match tool.needs_safe_gets {
            true => !names::says_it_changes(&tool.name),
            false => !tool.states_its_effect && names::says_it_only_reads(&tool.name),
        })
    };
    rules.is_read_only(request.subject())
        || matches!(request.operation, Operation::Call(tool) if is_read_by_name(tool))
}

fn is_closed_world(request: &Request<'_>) -> bool {
    matches!(request.operation, Operation::Call(tool) if tool.is_closed_world)
}
