//! Measures adit beside the official tools. `scripts/bench` builds both and runs this.
//!
//! It knows them only as programs, and must never reach anything but its own sandbox.

#![expect(
    clippy::print_stdout,
    clippy::unwrap_used,
    clippy::cast_precision_loss,
    reason = "it prints figures, and stops at the first surprise"
)]

mod files;
mod proxy;
mod rig;
mod ssh;
mod sync;
mod terraform;
mod tunnels;

use serde_json::json;

use crate::rig::Rig;

/// One line of the results: adit's median, and the one that it is compared with.
struct Row {
    work: String,
    unit: &'static str,
    adit: f64,
    /// The name and the median of what adit is compared with.
    other: (&'static str, f64),
}

impl Row {
    fn new(
        work: impl Into<String>,
        unit: &'static str,
        adit: f64,
        other: (&'static str, f64),
    ) -> Self {
        Self {
            work: work.into(),
            unit,
            adit,
            other,
        }
    }
}

type Group = fn(&Rig) -> Vec<Row>;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (as_json, wanted) = arguments[2..]
        .iter()
        .partition::<Vec<_>, _>(|argument| *argument == "--json");
    let groups: [(&str, Group); 17] = [
        ("tunnel", tunnels::single),
        ("parallel", tunnels::parallel),
        ("proxy", proxy::short_connections),
        ("terraform", terraform::hello_world),
        ("provisioner", ssh::provisioner),
        ("sftp", ssh::sftp),
        ("lambda", terraform::lambda),
        ("copy-random", files::copy_random),
        ("copy-text", files::copy_text),
        ("sync-small", sync::small_files),
        ("sync-mid", sync::mid_size_files),
        ("sync-random", sync::random_bytes),
        ("sync-large", sync::large_file),
        ("sync-memory", sync::memory),
        ("frame-size", tunnels::large_payloads),
        ("doctor", files::doctor),
        ("scale", files::scale),
    ];
    assert!(
        wanted
            .iter()
            .all(|name| groups.iter().any(|(known, _)| known == name)),
        "there is no such group"
    );
    for (_, group) in groups
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        for Row {
            work,
            unit,
            adit,
            other: (name, other),
        } in group(&Rig::start(arguments[0].as_ref(), arguments[1].as_ref()))
        {
            let ratio = if unit == "MB/s" {
                adit / other
            } else {
                other / adit
            };
            if as_json.is_empty() {
                println!("{work:54} {adit:9.3} {unit:5} {name:>22} {other:9.3} {ratio:8.2}x");
            } else {
                println!(
                    "{}",
                    json!({"work": work, "unit": unit, "adit": adit, "against": name, "other": other, "ratio": ratio})
                );
            }
        }
    }
}

/// Returns each figure's median over `runs` rounds, in each of which every contender takes a turn.
fn in_turns<const CONTENDERS: usize, const FIGURES: usize>(
    runs: usize,
    mut turn: impl FnMut(usize) -> [f64; FIGURES],
) -> [[f64; FIGURES]; CONTENDERS] {
    let mut rested_turn = |contender| {
        // Lets the sandbox's quota of session starts refill.
        std::thread::sleep(std::time::Duration::from_secs(1));
        turn(contender)
    };
    let rounds: Vec<[[f64; FIGURES]; CONTENDERS]> = (0..runs)
        .map(|_| std::array::from_fn(&mut rested_turn))
        .collect();
    std::array::from_fn(|contender| {
        std::array::from_fn(|figure| {
            median(
                rounds
                    .iter()
                    .map(|round| round[contender][figure])
                    .collect(),
            )
        })
    })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
