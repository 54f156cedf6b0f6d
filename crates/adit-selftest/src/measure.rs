//! The figures of `--measure`: start times, throughput and the largest payload.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, Silent, duration};
use adit_remote::{Command, Host, Wait};
use adit_ssm::session::MAX_PAYLOAD;
use adit_ssm::{Account, Settings};
use tokio::time::{Instant, timeout};

use crate::commands::run;
use crate::sessions::port_request;
use crate::{Measurement, noise};

const SAMPLES: usize = 3;
const STREAM_SIZE: usize = 2_000_000;
const PAYLOADS: [usize; 6] = [2 << 10, 4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10];
/// How many messages count as bulk.
const BULK_MESSAGES: usize = 256;
/// An upload that takes longer than this has stalled, unless the proven payload is as slow.
const MIN_STALL_TIME: Duration = Duration::from_secs(15);

/// Adds each figure to `figures` as it is taken, so that a failure keeps the earlier ones.
pub(crate) async fn all(
    account: &Account,
    host: &Host,
    figures: &mut Vec<Measurement>,
) -> Result<String> {
    let context = account.context();
    let request = port_request(host.instance(), 22);
    let port = median_time(async || {
        context
            .interruptible(account.sessions().start(&request, context))
            .await
            .map(drop)
    })
    .await?;
    figures.push(seconds(
        "port_session_start",
        port,
        "until the agent answers",
    ));

    let nothing = Command::argv(&["true"]);
    let first = median_time(async || {
        host.disconnect();
        run(host, &nothing, &[]).await.map(drop)
    })
    .await?;
    figures.push(seconds(
        "first_command",
        first,
        "with the start of its session",
    ));
    let next = median_time(async || run(host, &nothing, &[]).await.map(drop)).await?;
    figures.push(seconds("next_command", next, "on a session that is open"));

    let upload_time = upload(host, STREAM_SIZE).await?;
    figures.push(speed("upload", upload_time));
    figures.push(speed("download", download(host).await?));

    figures.push(largest_payload(account, host, upload_time).await?);
    Ok(format!("{} figures were taken", figures.len()))
}

/// Returns a speed in megabytes a second.
#[expect(clippy::cast_precision_loss, reason = "the sizes are a few megabytes")]
pub(crate) fn megabytes_a_second(bytes: usize, time: Duration) -> f64 {
    bytes as f64 / 1e6 / time.as_secs_f64()
}

fn seconds(name: &'static str, time: Duration, detail: &str) -> Measurement {
    Measurement::new(
        name,
        time.as_secs_f64(),
        "s",
        &format!("{detail}; the median of {SAMPLES}"),
    )
}

fn speed(name: &'static str, time: Duration) -> Measurement {
    Measurement::new(
        name,
        megabytes_a_second(STREAM_SIZE, time),
        "MB/s",
        "2 MB through one command's stream",
    )
}

async fn median_time(work: impl AsyncFn() -> Result<()>) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        let began = Instant::now();
        work().await?;
        times.push(began.elapsed());
    }
    times.sort();
    Ok(times[SAMPLES / 2])
}

/// Sends `size` bytes to a command that counts them, and returns how long that took.
async fn upload(host: &Host, size: usize) -> Result<Duration> {
    let input = noise(size);
    let began = Instant::now();
    let ran = run(host, &Command::argv(&["wc", "-c"]), &input).await?;
    if ran.stdout.trim_ascii() != size.to_string().as_bytes() {
        return Err(ran.unexpected("the instance counted another number of bytes than was sent"));
    }
    Ok(began.elapsed())
}

async fn download(host: &Host) -> Result<Duration> {
    let began = Instant::now();
    let command = Command::argv(&["head", "-c", &STREAM_SIZE.to_string(), "/dev/urandom"]);
    let ran = run(host, &command, &[]).await?;
    if ran.stdout.len() != STREAM_SIZE {
        return Err(ran.unexpected("the instance sent another number of bytes than was asked for"));
    }
    Ok(began.elapsed())
}

/// Uploads in ever larger payloads, each on a session of its own, until one stalls or is cut off.
/// `proven_time` is what [`STREAM_SIZE`] bytes took in the payloads that are known to work.
async fn largest_payload(
    account: &Account,
    host: &Host,
    proven_time: Duration,
) -> Result<Measurement> {
    let mut largest = MAX_PAYLOAD;
    let mut notes = Vec::new();
    for payload in PAYLOADS {
        account
            .context()
            .progress(&format!("measuring: payloads of {} KiB", payload >> 10));
        let size = payload * BULK_MESSAGES;
        let times_as_much = u32::try_from(size.div_ceil(STREAM_SIZE)).unwrap_or(u32::MAX);
        let limit = MIN_STALL_TIME.max(proven_time * times_as_much * 2);
        match try_payload(account, host, payload, limit).await {
            Ok(time) => {
                largest = payload;
                notes = vec![format!(
                    "{BULK_MESSAGES} of them went at {:.1} MB/s",
                    megabytes_a_second(size, time)
                )];
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => {
                notes.push(format!("with {} KiB, {error}", payload >> 10));
                break;
            }
        }
    }
    let bytes = u32::try_from(largest).map_or(f64::MAX, f64::from);
    Ok(Measurement::new(
        "largest_payload",
        bytes,
        "bytes",
        &notes.join("; "),
    ))
}

async fn try_payload(
    account: &Account,
    host: &Host,
    payload: usize,
    limit: Duration,
) -> Result<Duration> {
    let settings = Settings {
        frame_size: Some(payload),
        ..account.sessions().settings().clone()
    };
    let trial = Account::new(account.aws().clone(), settings, Arc::new(Silent))?;
    let host = trial
        .remote()
        .host_by_id(host.instance().clone(), None, Wait::none());
    let attempt = async {
        host.connect().await?;
        let stalled = |_| {
            Error::failed(format!(
                "the upload stalled for {}",
                duration::format(limit)
            ))
        };
        timeout(limit, upload(&host, payload * BULK_MESSAGES))
            .await
            .map_err(stalled)?
    };
    let outcome = account.context().interruptible(attempt).await;
    trial.shutdown().await;
    outcome
}
