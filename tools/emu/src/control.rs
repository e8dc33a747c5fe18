// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that change or show a running fabric, and the socket that takes them.
//!
//! A client sends a command's words, each ended by a NUL, and closes its side. The answer is a
//! line with `ok` or `error`, and then text.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use clap::Parser;
use fabric::{Fabric, Impairment};
use topology::End;

use crate::snapshot::Snapshot;
use crate::{picture, report};

const MAX_COMMAND_BYTES: u64 = 4096;
const MAX_DELAY: Duration = Duration::from_secs(10);
/// On a slower link, one packet would outlast the usual ACK timeout.
const SLOWEST: f64 = 1e6;
const FASTEST: f64 = 1e12;

/// Changes or shows the running fabric.
///
/// NODE is a guest's adapter (guest0, or guest0.1 for its second), or a node's id, description or
/// GUID. The switch of the default fabric is `switch`.
#[derive(Debug, Parser)]
#[command(name = "fabric", no_binary_name = true)]
pub enum Command {
    /// Pull the cable of a port
    Pull {
        #[arg(value_name = "NODE:PORT")]
        port: String,
    },
    /// Plug it in again
    Plug {
        #[arg(value_name = "NODE:PORT")]
        port: String,
    },
    /// Cut the power of a switch, or of another node without a guest
    Fail { node: String },
    /// Restore it. The node has forgotten its settings
    Restore { node: String },
    /// Set what a port's link does to packets, in each direction. With no option it does nothing
    Link {
        #[arg(value_name = "NODE:PORT")]
        port: String,
        /// Such as 500us or 20ms, up to 10s
        #[arg(long, value_name = "TIME", value_parser = delay)]
        delay: Option<Duration>,
        /// In bits per second, from 1M to 1000G
        #[arg(long, value_name = "RATE", value_parser = rate)]
        rate: Option<u64>,
        /// The share of packets that arrive damaged, such as 5%
        #[arg(long, value_name = "PERCENT", value_parser = share)]
        loss: Option<f64>,
        /// The share of packets that those behind them overtake
        #[arg(long, value_name = "PERCENT", value_parser = share)]
        reorder: Option<f64>,
        /// Chooses those packets
        #[arg(long, value_name = "N", default_value_t = 0)]
        seed: u64,
    },
    /// List the guests' links, and all that are not active and clean
    Show {
        /// Draw the whole fabric instead
        #[arg(long)]
        svg: bool,
    },
}

fn delay(text: &str) -> Result<Duration> {
    let delay = humantime::parse_duration(&text.to_lowercase())?;
    ensure!(delay <= MAX_DELAY, "it is at most {MAX_DELAY:?}");
    Ok(delay)
}

fn rate(text: &str) -> Result<u64> {
    let text = text.to_lowercase();
    let number = text.trim_end_matches("/s").trim_end_matches("bit");
    let number = number
        .replace('k', "e3")
        .replace('m', "e6")
        .replace('g', "e9");
    let rate: f64 = number
        .parse()
        .ok()
        .context("expected bits per second, such as 100M or 2.5G")?;
    ensure!(
        (SLOWEST..=FASTEST).contains(&rate),
        "it is from 1M to 1000G"
    );
    Ok(rate as u64)
}

fn share(text: &str) -> Result<f64> {
    // Without the sign, 0.5 could mean a half or half a percent.
    let percent = text
        .strip_suffix('%')
        .and_then(|it| it.trim().parse::<f64>().ok());
    let percent = percent.filter(|it| (0.0..=100.0).contains(it));
    Ok(percent.context("expected 0% to 100%")? / 100.0)
}

/// What the adapters are called, in their order.
pub struct Labels(pub Vec<String>);

impl Labels {
    fn node(&self, fabric: &Fabric, name: &str) -> Result<usize> {
        let adapter = self.0.iter().position(|it| it.eq_ignore_ascii_case(name));
        adapter.map_or_else(
            || fabric.topology().find(name),
            |it| Ok(fabric.places()[it]),
        )
    }

    fn end(&self, fabric: &Fabric, text: &str) -> Result<End> {
        let parts = text.rsplit_once(':');
        let parts = parts.and_then(|(node, port)| Some((node, port.parse().ok()?)));
        let (node, port) =
            parts.with_context(|| format!("expected NODE:PORT, but found `{text}`"))?;
        let node = self.node(fabric, node)?;
        Ok(End { node, port })
    }
}

impl Command {
    /// Changes the fabric, or takes what is to be shown of it.
    pub fn apply(&self, fabric: &mut Fabric, labels: &Labels) -> Result<Option<Snapshot>> {
        match self {
            Self::Pull { port } => fabric.set_pulled(labels.end(fabric, port)?, true)?,
            Self::Plug { port } => fabric.set_pulled(labels.end(fabric, port)?, false)?,
            Self::Fail { node } => fabric.set_failed(labels.node(fabric, node)?, true)?,
            Self::Restore { node } => fabric.set_failed(labels.node(fabric, node)?, false)?,
            Self::Link {
                port,
                delay,
                rate,
                loss,
                reorder,
                seed,
            } => {
                let impairment = Impairment {
                    delay: delay.unwrap_or_default(),
                    bits_per_second: *rate,
                    loss: loss.unwrap_or_default(),
                    reordering: reorder.unwrap_or_default(),
                    seed: *seed,
                };
                fabric.impair(labels.end(fabric, port)?, impairment)?
            }
            Self::Show { .. } => return Ok(Some(Snapshot::take(fabric, &labels.0))),
        }
        Ok(None)
    }
}

/// Reads one command, has `apply` carry it out, and answers.
pub fn attend(
    mut client: UnixStream,
    apply: impl FnOnce(&Command) -> Result<Option<Snapshot>>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    (&client)
        .take(MAX_COMMAND_BYTES + 1)
        .read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let answer = match Command::try_parse_from(text.split_terminator('\0')) {
        _ if bytes.len() as u64 > MAX_COMMAND_BYTES => {
            Err(format!("a command has at most {MAX_COMMAND_BYTES} bytes"))
        }
        Err(help) if !help.use_stderr() => Ok(help.to_string()),
        Err(error) => Err(error.to_string().trim_start_matches("error: ").to_owned()),
        Ok(command) => match (apply(&command), command) {
            (Ok(Some(snapshot)), Command::Show { svg: true }) => Ok(picture::svg(&snapshot)),
            (Ok(snapshot), _) => Ok(snapshot.as_ref().map(report::text).unwrap_or_default()),
            (Err(error), _) => Err(format!("{error:#}")),
        },
    };
    match answer {
        Ok(text) => write!(client, "ok\n{text}"),
        Err(text) => writeln!(client, "error\n{}", text.trim_end()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(delay("20MS").unwrap(), Duration::from_millis(20));
        for text in ["2.5G", "2500m", "2.5Gbit", "2.5gbit/s", "2500000000"] {
            assert_eq!(rate(text).unwrap(), 2_500_000_000, "{text}");
        }
        assert_eq!(share("0.5%").unwrap(), 0.005);
        assert!(["20", "11s", "-1s"].iter().all(|text| delay(text).is_err()));
        assert!(["0", "999k", "1MB", "nan", "inf"]
            .iter()
            .all(|text| rate(text).is_err()));
        assert!(["0.5", "101%", "-1%", "nan%"]
            .iter()
            .all(|text| share(text).is_err()));
    }
}
