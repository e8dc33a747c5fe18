// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The HCR, and the order and timing in which commands run and complete.

use std::time::{Duration, Instant};

use hca::command::{Hcr, Opcode, Status};
use hca::event::{Eqe, EventType};

use super::command::Command;
use super::dispatch::{execute, ChipCommands};
use super::state::Hca;
use crate::config::Config;
use crate::device::Device;
use crate::injection::{Effect, Garble, Occasion};
use crate::violation::Checked;

/// How a command's outcome reaches the driver.
#[derive(Clone, Copy)]
enum Channel {
    /// In the HCR, which the driver polls.
    Register,
    /// In an EQE with this token.
    Event(u16),
}

/// What is left to do of a command.
enum Step {
    /// Run the command, and report after the delay. With no delay it is never reported.
    Run(Command, Channel, Option<Duration>, Option<Garble>),
    Report(Channel, Status, u64),
}

/// The HCR, and the commands that have been posted to it and have yet to complete.
pub(crate) struct CommandQueue {
    pub(crate) hcr: Hcr,
    in_flight: Vec<(Instant, Step)>,
    /// The commands that the `hold` fault keeps waiting.
    held: Vec<Step>,
    random: fastrand::Rng,
}

impl CommandQueue {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            hcr: Hcr::zeroed(),
            in_flight: Vec::new(),
            held: Vec::new(),
            random: fastrand::Rng::with_seed(config.seed),
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.in_flight.iter().map(|&(due, _)| due).min()
    }

    pub(crate) fn release_held(&mut self, now: Instant) {
        let steps = self.held.drain(..);
        self.in_flight.extend(steps.map(|step| (now, step)));
    }

    /// How long a command waits before it runs, and then before it reports.
    fn delays(&mut self, config: &Config, opcode: Opcode) -> (Duration, Duration) {
        let share = if opcode == Opcode::MODIFY_CQ {
            config.slow_resizes
        } else {
            config.slow_commands
        };
        if self.random.u8(..100) >= share {
            return (Duration::ZERO, Duration::ZERO);
        }
        let total = config.command_delay.mul_f64(self.random.f64());
        let before = total.mul_f64(self.random.f64() / 2.0);
        (before, total - before)
    }

    /// Takes the command in the HCR, whose go bit has just been set.
    ///
    /// Returns the fault that must stop the whole adapter, if one strikes.
    pub(crate) fn post(&mut self, hca: &mut Hca) -> Checked<Option<Effect>> {
        let (hcr, control) = (self.hcr, self.hcr.control());
        let channel = if control.event() {
            self.hcr = hcr.with_control(control.with_go(false));
            let eqn = hca.device.queues.eqs.eqn_for(EventType::COMMAND);
            require!(eqn.is_some(), CommandOrder, "no EQ takes command events");
            Channel::Event(hcr.token())
        } else {
            Channel::Register
        };
        let limit = 1 << hca.device.params.config.log_max_commands();
        require!(
            self.in_flight.len() + self.held.len() < limit,
            CommandOrder,
            "too many commands at once"
        );
        hca.firmware.unattended = false;
        let command = Command {
            opcode: control.opcode(),
            modifier: control.modifier(),
            input: hcr.input(),
            input_modifier: hcr.input_modifier(),
            output: hcr.output(),
        };
        Ok(self.schedule(&mut hca.device, command, channel))
    }

    /// Decides whether and when a command runs and is answered.
    fn schedule(
        &mut self,
        device: &mut Device,
        command: Command,
        channel: Channel,
    ) -> Option<Effect> {
        let (before, after) = match channel {
            // A polled command is never slow, since a guest that spins on the HCR crawls.
            Channel::Register => Default::default(),
            Channel::Event(_) => self.delays(&device.params.config, command.opcode),
        };
        let run = |reply_delay| Step::Run(command, channel, reply_delay, None);
        let occasion = Occasion::Command(Some(command.opcode));
        let (delay, step) = match device.monitor.injector.strike(occasion) {
            None => (before, run(Some(after))),
            Some(Effect::Refuse(status)) => (before, Step::Report(channel, status, 0)),
            Some(Effect::Mute) => (before, run(None)),
            Some(Effect::Hold) => {
                self.held.push(run(Some(after)));
                return None;
            }
            Some(Effect::Delay(time)) => (time, run(Some(Duration::ZERO))),
            Some(Effect::DelayReply(time)) => (Duration::ZERO, run(Some(time))),
            Some(Effect::Garble(garble)) => (
                before,
                Step::Run(command, channel, Some(after), Some(garble)),
            ),
            Some(effect @ (Effect::Catastrophe | Effect::Vanish)) => return Some(effect),
            Some(_) => return None,
        };
        self.in_flight.push((device.clock.now + delay, step));
        None
    }

    /// Runs and reports the commands whose time has come.
    pub(crate) fn run_due(&mut self, hca: &mut Hca, chip: ChipCommands) {
        let now = hca.device.clock.now;
        while let Some(index) = self.in_flight.iter().position(|&(due, _)| due <= now) {
            match self.in_flight.remove(index).1 {
                Step::Run(command, channel, delay, garble) => {
                    let (status, output) = execute(hca, chip, &command);
                    if let Some(garble) = garble {
                        garble_output(&mut hca.device, &command, garble);
                    }
                    let report = Step::Report(channel, status, output);
                    self.in_flight
                        .extend(delay.map(|delay| (now + delay, report)));
                }
                Step::Report(Channel::Event(token), status, output) => {
                    let event = Eqe::zeroed()
                        .with_kind(EventType::COMMAND)
                        .with_token(token);
                    hca.device
                        .raise(event.with_status(status).with_output(output));
                }
                Step::Report(Channel::Register, status, output) => {
                    let hcr = self.hcr;
                    let control = hcr.control().with_go(false).with_status(status);
                    self.hcr = hcr.with_output(output).with_control(control);
                }
            }
        }
    }
}

/// Replaces a word of a command's output mailbox, as the `garble` fault asks.
fn garble_output(device: &mut Device, command: &Command, Garble { word, value }: Garble) {
    if let Ok(outbox) = command.outbox(device) {
        let mut truth = [0; 4];
        outbox.memory.read(4 * word, &mut truth);
        if truth != value.to_be_bytes() {
            outbox.memory.write(4 * word, &value.to_be_bytes());
            device.monitor.violations.note_garbled(command.opcode);
        }
    }
}
