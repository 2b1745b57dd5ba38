//! The notes that tell a run's caller about the limit on its `timeout`.

use crate::base::settings::Settings;
use crate::messages::session::Script;

/// Returns the note for a run that asked for a longer timeout than is allowed.
pub fn note_on_clamping(script: &Script, settings: &Settings) -> Option<String> {
    let (seconds, setting) = settings.time_limit(script.is_background);
    let note = || format!("The timeout was lowered to {seconds}s, the most that {setting} allows.");
    script.is_timeout_clamped.then(note)
}

/// Returns the advice to give if the run times out, provided that it already has the longest
/// timeout, so that retrying with a longer one would be wasted.
pub fn advice_on_timeout(
    script: &Script,
    is_at_a_terminal: bool,
    settings: &Settings,
) -> Option<String> {
    let (seconds, setting) = settings.time_limit(script.is_background);
    let advice = match (is_at_a_terminal, seconds < settings.max_job_seconds) {
        (true, _) => "raise it, or split the work",
        (false, true) => "use `background: true`",
        (false, false) => "split the work",
    };
    (script.timeout_seconds == seconds).then(|| format!("{setting} allows no longer: {advice}."))
}
