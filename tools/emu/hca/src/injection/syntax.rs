// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Parses `EFFECT[:KEY=VALUE...]`. Errors are short, since they must fit the guest's console.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use hca::command::{Opcode, Status, MAILBOX_SIZE};

use super::fault::{Effect, Garble, Injection, Occasion};

/// Shorter than an Ethernet header.
const RUNT: u32 = 10;
/// Longer than any receive buffer.
const GIANT: u32 = 0xffff;

/// The settings that nothing has taken yet.
struct Settings<'a>(BTreeMap<&'a str, &'a str>);

impl Settings<'_> {
    fn take<T>(
        &mut self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.0.remove(key);
        value
            .map(|value| parse(value).with_context(|| format!("{key} must be {expected}")))
            .transpose()
    }

    fn need<T>(
        &mut self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        self.take(key, expected, parse)?
            .with_context(|| format!("this fault needs {key}="))
    }

    fn time(&mut self) -> Result<Duration> {
        let milliseconds = self.need("ms", "a whole number", whole)?;
        Ok(Duration::from_millis(milliseconds.into()))
    }

    fn port(&mut self) -> Result<u8> {
        self.need("port", "1 or 2", |text| {
            text.parse().ok().filter(|port| (1..=2).contains(port))
        })
    }

    fn command(&mut self) -> Result<Option<Opcode>> {
        self.take("command", "a name such as MODIFY_CQ", |name| {
            (0..=u16::MAX)
                .map(Opcode)
                .find(|code| code.name() == Some(name))
        })
    }

    fn effect(&mut self, name: &str) -> Result<Effect> {
        Ok(match name {
            "refuse" => {
                Effect::Refuse(self.need("status", "an error such as BAD_SIZE", |name| {
                    (1..=u8::MAX)
                        .map(Status)
                        .find(|code| code.name() == Some(name))
                })?)
            }
            "drop" => Effect::Drop,
            "mute" => Effect::Mute,
            "hold" => Effect::Hold,
            "delay" => Effect::Delay(self.time()?),
            "delay-reply" => Effect::DelayReply(self.time()?),
            "garble" => Effect::Garble(Garble {
                word: self.need("word", "below 1024", |text| {
                    text.parse().ok().filter(|&word| word < MAILBOX_SIZE / 4)
                })?,
                value: self.need("value", "up to 8 hex digits", |text| {
                    u32::from_str_radix(text, 16).ok()
                })?,
            }),
            "catastrophe" => Effect::Catastrophe,
            "vanish" => Effect::Vanish,
            "overheat" => Effect::Overheat,
            "bad-cable" => Effect::BadCable(self.port()?),
            "no-marker" => Effect::NoMarker,
            "lose-message" => Effect::LoseMessage,
            "stray-qp" => Effect::StrayQp,
            "stray-index" => Effect::StrayIndex,
            "runt" => Effect::FrameLength(RUNT),
            "giant" => Effect::FrameLength(GIANT),
            "frame-length" => Effect::FrameLength(self.need("bytes", "a whole number", whole)?),
            "garble-cqe" => Effect::GarbleCqe,
            "stall-queue" => Effect::StallQueue,
            "bad-icrc" => Effect::BadIcrc,
            "slow-reset" => Effect::SlowReset(self.time()?),
            "cut-cable" => Effect::CutCable(self.port()?),
            "lose-interrupts" => Effect::LoseInterrupts,
            "few-objects" => Effect::FewObjects,
            _ => bail!("there is no such fault (see mlxrs-emu --help)"),
        })
    }

    fn occasion(&mut self, effect: Effect) -> Result<Occasion> {
        Ok(match effect {
            Effect::Refuse(_)
            | Effect::Drop
            | Effect::Mute
            | Effect::Hold
            | Effect::Delay(_)
            | Effect::DelayReply(_) => Occasion::Command(self.command()?),
            Effect::Garble(_) => {
                Occasion::Command(Some(self.command()?.context("this fault needs command=")?))
            }
            Effect::Catastrophe | Effect::Vanish => match self.command()? {
                None => Occasion::Request,
                opcode => Occasion::Command(opcode),
            },
            Effect::Overheat | Effect::BadCable(_) => Occasion::Request,
            Effect::NoMarker => Occasion::Marker,
            Effect::LoseMessage => Occasion::Message,
            Effect::StrayQp | Effect::StrayIndex => Occasion::Completion,
            Effect::FrameLength(_) | Effect::GarbleCqe => Occasion::FrameCompletion,
            Effect::StallQueue => Occasion::FrameRequest,
            Effect::BadIcrc => Occasion::RocePacket,
            Effect::SlowReset(_) => Occasion::Reset,
            Effect::CutCable(_) | Effect::LoseInterrupts | Effect::FewObjects => Occasion::Always,
        })
    }
}

fn whole(text: &str) -> Option<u32> {
    text.parse().ok()
}

fn positive(text: &str) -> Option<u32> {
    whole(text).filter(|&number| number > 0)
}

impl FromStr for Injection {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut words = text.split(':');
        let (name, mut settings) = (words.next().unwrap_or_default(), Settings(BTreeMap::new()));
        for word in words {
            let (key, value) = word
                .split_once('=')
                .context("expected KEY=VALUE after each colon")?;
            ensure!(
                settings.0.insert(key, value).is_none(),
                "{key}= is given twice"
            );
        }

        let effect = settings.effect(name)?;
        let occasion = settings.occasion(effect)?;
        let mut injection = Self {
            effect,
            occasion,
            spares_teardown: occasion == Occasion::Command(None)
                && settings
                    .take("except", "teardown", |text| {
                        (text == "teardown").then_some(())
                    })?
                    .is_some(),
            skip: 0,
            every: 1,
            left: Some(1),
        };
        if !matches!(occasion, Occasion::Request | Occasion::Always) {
            let count = |text: &str| {
                if text == "all" {
                    Some(None)
                } else {
                    positive(text).map(Some)
                }
            };
            injection.skip = settings.take("skip", "a whole number", whole)?.unwrap_or(0);
            injection.every = settings.take("every", "1 or more", positive)?.unwrap_or(1);
            injection.left = settings
                .take("count", "1 or more, or all", count)?
                .unwrap_or(Some(1));
        }
        match settings.0.keys().next() {
            Some(key) => bail!("this fault takes no {key}="),
            None => Ok(injection),
        }
    }
}
