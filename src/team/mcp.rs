//! The `/mcp` route: authenticates a request, applies its user's limits, and passes it to that
//! user's endpoint.

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::Value;
use tokio::time::timeout;

use super::allowance::{Allowance, Overrun};
use super::member::Member;
use super::state::{Shared, Team};
use crate::base::framing::rpc::Envelope;
use crate::base::limits::{KIB, REQUEST_BYTES};
use crate::base::{json, text};
use crate::mcp::http::McpService;

const LONGEST_REPLY: usize = 64 * KIB;

pub async fn handle(State(team): Shared, request: Request) -> axum::response::Result<Response> {
    let (mut head, body) = request.into_parts();
    let caller = team
        .authenticator
        .bearer(&head.headers)
        .await
        .map_err(|it| team.authenticator.refuse(&it))?;
    // Remove the token, so that no later code can pass it on.
    head.headers.remove("authorization");
    let member =
        team.tenants.admit(&caller).await.map_err(|it| team.authenticator.refuse(&it.into()))?;
    member.set_groups(caller.groups);
    let announced = body.size_hint().upper().map_or(REQUEST_BYTES, |bytes| bytes as usize);
    if announced > REQUEST_BYTES {
        return Ok(too_large());
    }
    let allowance = &member.allowance;
    let admit = |allowance: &Allowance| Ok((allowance.admit(1)?, allowance.reserve(announced)?));
    let (place, room) = match admit(allowance) {
        Ok(shares) => shares,
        Err(overrun) => {
            // A user over the limit may still cancel or answer, since that is how their open
            // requests end.
            if announced <= LONGEST_REPLY
                && let Ok::<_, Overrun>(_shares) = admit(&member.allowance_for_replies)
            {
                let body = read(body, &team, &member).await?;
                let is_reply = Envelope::parse(&body)
                    .is_some_and(|it| it.method.is_none() || it.id::<Value>().is_none());
                if is_reply || head.method == Method::DELETE {
                    return Ok(member.endpoint.handle(head, body).await);
                }
            }
            return Ok(overrun.refusal().await);
        }
    };
    let body = read(body, &team, &member).await?;
    drop(room);
    let mut shares = vec![place, allowance.reserve(body.len())?];
    let response = match McpService::batch_in(&body) {
        Some(messages) => {
            shares.push(allowance.admit(messages.len().saturating_sub(1))?);
            member.endpoint.handle_batch(head, messages).await
        }
        None => member.endpoint.handle(head, body).await,
    };
    Ok(allowance.meter(response, shares))
}

fn too_large() -> Response {
    let limit = text::byte_size(REQUEST_BYTES as u64);
    (StatusCode::PAYLOAD_TOO_LARGE, format!("A request may have at most {limit}.\n"))
        .into_response()
}

async fn read(body: Body, team: &Team, member: &Member) -> axum::response::Result<Bytes> {
    let reading = member.closing.run_until_cancelled(axum::body::to_bytes(body, REQUEST_BYTES));
    let stopped = (
        StatusCode::SERVICE_UNAVAILABLE,
        "Your token was revoked, or the bridge is stopping. Nothing was done.\n",
    );
    let too_slow = (
        StatusCode::REQUEST_TIMEOUT,
        "The request did not arrive in time (MCP_BRIDGE_REQUEST_TIMEOUT).\n",
    );
    let read = timeout(team.request_timeout, reading).await.map_err(|_| too_slow)?;
    let body = read.ok_or(stopped)?.map_err(|_| too_large())?;
    if json::has_too_many_values(&body) {
        let words = format!("{}.\n", json::too_many_values("The request"));
        return Err((StatusCode::PAYLOAD_TOO_LARGE, words).into());
    }
    Ok(body)
}
