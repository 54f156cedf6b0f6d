//! For the tests that try to break adit. `scripts/soak` raises their numbers through `ADIT_SOAK`.

use std::time::Duration;

use adit_sandbox::{Config, Fault, Sandbox, SessionKind};

use super::aws::{self, RTT};
use super::home::Home;

/// Flags with which adit outlasts a reboot, with credentials that can expire.
pub const FLAGS: [&str; 4] = [
    "--wait",
    "1m",
    "--role-arn",
    "arn:aws:iam::123456789012:role/r",
];

fn is_long() -> bool {
    std::env::var_os("ADIT_SOAK").is_some()
}

/// Picks the number for the short form that CI runs, or for the long one.
pub fn scaled(short: usize, long: usize) -> usize {
    if is_long() { long } else { short }
}

/// Starts a sandbox with a realistic round trip, which keeps no record.
pub fn start() -> (Home, Sandbox) {
    aws::start_with(Config {
        round_trip: RTT,
        record: false,
        ..Config::default()
    })
}

/// Brings on up to four faults, at random moments while the work goes on.
pub fn strike_with_faults(
    aws: &Sandbox,
    random: &mut fastrand::Rng,
    mut is_working: impl FnMut() -> bool,
) {
    let throttle = |action| aws.fail(action, 2, Fault::Refuse(400, "ThrottlingException"));
    for _ in 0..4 {
        std::thread::sleep(Duration::from_millis(random.u64(100..900)));
        match random.u8(..24) {
            _ if !is_working() => {}
            0 => aws.instance(1).reboot(),
            1 => aws.end_sessions(),
            // Each takes half a minute to notice.
            2 if is_long() => aws.silence_sockets(),
            3..6 => aws.expire_credentials(),
            6..9 => throttle("ssm:ResumeSession"),
            9 => throttle("ssm:StartSession"),
            // Never a port session: no client can protect a tunnel from this.
            10 | 11 => aws.repeat_frame(SessionKind::Terminal, 0),
            12 | 13 => aws.flap_sockets(3, 1011, "internal error"),
            14 => {
                aws.fail(
                    "ssmmessages:OpenDataChannel",
                    2,
                    Fault::Refuse(503, "ServiceUnavailable"),
                );
                aws.cut_sockets();
            }
            // This meets the next session that starts, and takes as long to notice.
            15 if is_long() => aws.instance(1).silence_agent(1),
            _ => aws.cut_sockets(),
        }
    }
}
