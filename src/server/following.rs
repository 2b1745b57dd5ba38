//! Follows a run for the request that waits on it: its progress, its questions and its reply.

use rmcp::model::{
    CallToolResponse, CustomRequest, InputRequiredResult, ProgressNotificationParam, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{Peer, RoleServer};
use serde_json::json;

use super::parking::Parking;
use super::profile::Profile;
use super::reply;
use crate::base::text;
use crate::request::Step;
use crate::request::asking::Question;
use crate::settings::Settings;
use crate::telemetry::secrets::redact;
use crate::tenant::{RunEvent, RunHandle};

/// The key of our question in `inputRequests`, and of its answer in `inputResponses`.
pub const QUESTION_KEY: &str = "question";
const ELICITATION: &str = "elicitation/create";

pub async fn follow(
    mut run: RunHandle,
    request: &RequestContext<RoleServer>,
    client: &Profile,
    parking: &Parking,
    settings: &Settings,
) -> CallToolResponse {
    let can_ask = || {
        request
            .client_capabilities()
            .and_then(|offered| offered.elicitation)
            .is_some_and(|modes| modes.supports_form())
    };
    // Progress must rise, and the steps of a run have no common unit.
    let mut steps = 0.0;
    loop {
        match run.next().await {
            RunEvent::Finished(outcome) => {
                return reply::render(&outcome, &run.request_id, client, settings).into();
            }
            RunEvent::Progress(step) => {
                let Some(token) = request.meta.get_progress_token() else { continue };
                steps += 1.0;
                let _ = request
                    .peer
                    .notify_progress(
                        ProgressNotificationParam::new(token, steps).with_message(describe(&step)),
                    )
                    .await;
            }
            RunEvent::Question(_) if !can_ask() => {}
            RunEvent::Question(question)
                if request.protocol_version().is_none_or(|version| version.has_initialize()) =>
            {
                tokio::spawn(elicit(request.peer.clone(), question));
            }
            RunEvent::Question(question) => {
                let Ok(elicitation) = serde_json::from_value(
                    json!({"method": ELICITATION, "params": question.params()}),
                ) else {
                    continue;
                };
                let ticket = parking.park(run, question.reply, settings.approval_timeout);
                return InputRequiredResult::new(
                    Some([(QUESTION_KEY.to_owned(), elicitation)].into()),
                    Some(ticket),
                )
                .into();
            }
        }
    }
}

fn describe(step: &Step) -> String {
    let message = text::shorten(&redact(&step.message), 300).into_owned();
    match step.bytes {
        Some((done, total @ 1..)) => {
            format!("{message}: {} of {}", text::byte_size(done), text::byte_size(total))
        }
        _ => message,
    }
}

/// Ends with the answer, or withdraws the question once the run no longer waits for it.
async fn elicit(client: Peer<RoleServer>, mut question: Question) {
    let request =
        ServerRequest::CustomRequest(CustomRequest::new(ELICITATION, Some(question.params())));
    let Ok(mut sent) =
        client.send_request_with_option(request, PeerRequestOptions::no_options()).await
    else {
        return;
    };
    tokio::select! {
        answer = &mut sent.rx => {
            if let Ok(Ok(answer)) = answer {
                let _ = question.reply.send(json!(answer));
            }
        }
        () = question.reply.closed() => drop(sent.cancel(Some("the run no longer waits for this".to_owned())).await),
    }
}
