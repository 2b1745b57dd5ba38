//! Hands the guest's frames to the current run, and refuses requests that no run would answer.

use std::sync::Arc;

use tokio::io::AsyncRead;
use tokio::sync::mpsc;

use super::frames::{GuestFrame, HostFrame};
use crate::base::framing::{LineReader, LineWriter};
use crate::base::problem::Problem;
use crate::base::sync::Lock;

#[derive(Clone, Default)]
pub(super) struct Route(Arc<Lock<Option<Run>>>);

struct Run {
    number: u64,
    frames: mpsc::Sender<GuestFrame>,
    has_reported: bool,
}

impl Route {
    pub fn attach(&self, number: u64) -> mpsc::Receiver<GuestFrame> {
        let (frames, receiver) = mpsc::channel(16);
        *self.0.lock() = Some(Run { number, frames, has_reported: false });
        receiver
    }

    pub async fn serve(self, mut reader: LineReader<impl AsyncRead + Unpin>, writer: LineWriter) {
        while let Some(line) = reader.next().await {
            let frame = GuestFrame::parse(line);
            let unrouted = match self.destination(&frame) {
                Some(run) => run.send(frame).await.err().map(|unsent| unsent.0),
                None => Some(frame),
            };
            if let Some(GuestFrame::Request { id, .. }) = unrouted {
                let answer = Err(Problem::new("tools cannot be used between runs"));
                let _ = writer.send(HostFrame::Answer { id, answer }.encode()).await;
            }
        }
    }

    fn destination(&self, frame: &GuestFrame) -> Option<mpsc::Sender<GuestFrame>> {
        let mut current = self.0.lock();
        let current = current.as_mut()?;
        match frame {
            GuestFrame::Done { run, .. } if *run == current.number => current.has_reported = true,
            // After its report, a run keeps its receiver while it cleans up, but answers no more
            // requests.
            GuestFrame::Request { .. } if current.has_reported => return None,
            _ => {}
        }
        Some(current.frames.clone())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;
    use crate::base::framing::Pool;

    #[tokio::test]
    async fn requests_are_refused_from_the_runs_own_report_on() {
        let report = r#"{"exit_code":0,"used_unknown_proxy":false,"notes":[],"workspace":[]}"#;
        let sent = format!("done 1 {report}\ncall 7 0\ndone 2 {report}\ncall 8 0\nshared 0 null\n");
        let (sink, mut guest) = tokio::io::duplex(1000);
        let (writer, _writing) = LineWriter::spawn(sink);
        let route = Route::default();
        let mut frames = route.attach(2);
        route.serve(LineReader::new(sent.as_bytes(), Pool::default()), writer).await;

        let mut answers = String::new();
        guest.read_to_string(&mut answers).await.unwrap();
        assert_eq!(answers, "error 8 \"tools cannot be used between runs\"\n");
        let routed: Vec<_> = std::iter::from_fn(|| frames.try_recv().ok()).collect();
        assert!(matches!(
            routed[..],
            [
                GuestFrame::Done { run: 1, .. },
                GuestFrame::Request { id: 7, .. },
                GuestFrame::Done { run: 2, .. },
                GuestFrame::Shared
            ]
        ));
    }
}
