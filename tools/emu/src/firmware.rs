// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command register, and the order and timing in which commands run.

mod management;
mod objects;
mod ports;
mod secure_host;
mod start;
mod tables;

use std::time::{Duration, Instant};

use hca::{
    command::{Hcr, Opcode, Status, MAILBOX_SIZE},
    event::{Eqe, EventType},
    Layout,
};

pub(crate) use objects::existing;
pub(crate) use start::Stage;

use crate::{
    adapter::{Adapter, Device, Health},
    bus::{Buffer, Direction},
    chip::Family,
    injection::{Effect, Garble, Occasion},
    trace::Tracer,
    violation::Checked,
    Config, Rule, Violation,
};

/// Tavor divides its MTT into segments of at least this many bytes.
const MTT_SEGMENT_SIZE: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Command {
    pub(crate) opcode: Opcode,
    pub(crate) modifier: u8,
    pub(crate) input: u64,
    pub(crate) input_modifier: u32,
    pub(crate) output: u64,
}

/// Why a command failed. One made from a bare [`Status`] is no fault of the driver's.
pub(crate) struct Refusal {
    status: Status,
    violation: Option<Violation>,
}

/// The immediate result of a command.
pub(crate) type Reply<T = u64> = Result<T, Refusal>;

impl Refusal {
    pub(crate) fn blaming(status: Status, violation: Violation) -> Self {
        Self {
            status,
            violation: Some(violation),
        }
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self {
            status,
            violation: None,
        }
    }
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        let status = match violation.rule {
            Rule::UnknownCommand => Status::BAD_OP,
            Rule::CommandOrder => Status::BAD_SYS_STATE,
            Rule::ObjectState => Status::BAD_RES_STATE,
            Rule::UnmappedDma => Status::INTERNAL_ERR,
            Rule::UnmappedContext => Status::ICM_ERROR,
            Rule::ContextInUse => Status::RESOURCE_BUSY,
            _ => Status::BAD_PARAM,
        };
        Self::blaming(status, violation)
    }
}

/// A command's page of input or output.
pub(crate) struct Mailbox {
    memory: Buffer,
    tracer: Tracer,
}

impl Mailbox {
    pub(crate) fn get<T: Layout>(&self) -> T {
        self.tracer.input(self.memory.load())
    }

    pub(crate) fn put<T: Layout>(&self, value: &T) -> Reply {
        self.tracer.output(value);
        self.memory.store(value);
        Ok(0)
    }
}

impl Device {
    fn mailbox(&self, address: u64, direction: Direction) -> Checked<Mailbox> {
        let usable = address != 0 && address % MAILBOX_SIZE as u64 == 0;
        require!(usable, BadParameter, "mailbox at {address:#x}");
        self.memory
            .bus
            .buffer(address, MAILBOX_SIZE, direction)
            .map(|memory| Mailbox {
                memory,
                tracer: self.tracer,
            })
    }

    pub(crate) fn inbox(&self, command: &Command) -> Checked<Mailbox> {
        self.mailbox(command.input, Direction::Read)
    }

    fn garble(&mut self, command: &Command, Garble { word, value }: Garble) {
        if let Ok(outbox) = self.outbox(command) {
            let mut truth = [0; 4];
            outbox.memory.read(4 * word, &mut truth);
            if truth != value.to_be_bytes() {
                outbox.memory.write(4 * word, &value.to_be_bytes());
                self.violations.note_lie(command.opcode);
            }
        }
    }

    /// What QUERY_DEV_CAP answers.
    fn reported_caps(&self) -> hca::firmware::DeviceCaps {
        match self.injector.holds(Effect::FewObjects) {
            true => crate::config::few_objects(self.config.family(), self.caps),
            false => self.caps,
        }
    }

    pub(crate) fn outbox(&self, command: &Command) -> Checked<Mailbox> {
        self.mailbox(command.output, Direction::Write)
    }
}

/// How a command's outcome reaches the driver.
#[derive(Clone, Copy)]
enum Channel {
    Register,
    /// With the command's token.
    Event(u16),
}

/// What is left to do of a command.
enum Step {
    /// Run it, and report after the delay, if there is one.
    Run(Command, Channel, Option<Duration>, Option<Garble>),
    Report(Channel, Status, u64),
}

pub(crate) struct Firmware {
    pub(crate) hcr: Hcr,
    pub(crate) stage: Stage,
    /// It has got bus mastering back, and no command has shown since that its driver is there.
    pub(crate) unattended: bool,
    memory: start::Grants,
    in_flight: Vec<(Instant, Step)>,
    /// Commands that a fault keeps waiting.
    held: Vec<Step>,
    random: fastrand::Rng,
}

impl Firmware {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            hcr: Hcr::zeroed(),
            stage: Stage::Reset,
            unattended: false,
            memory: start::Grants::default(),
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
}

impl Adapter {
    pub(crate) fn write_hcr(&mut self, word: usize, value: u32) -> Checked {
        let last_toggle = self.firmware.hcr.control().toggle();
        self.firmware.hcr.words_mut()[word] = value.to_be();
        let hcr = self.firmware.hcr;
        let control = hcr.control();
        if word != Hcr::FIELD.control.word() || !control.go() || self.health == Health::Halted {
            return Ok(());
        }

        let command = Command {
            opcode: control.opcode(),
            modifier: control.modifier(),
            input: hcr.input(),
            input_modifier: hcr.input_modifier(),
            output: hcr.output(),
        };
        require!(
            self.health != Health::Unreset,
            CommandOrder,
            "{} comes before the first reset",
            command.opcode
        );
        let toggles = self.device.config.family() == Family::ConnectX;
        require!(
            !toggles || control.toggle() != last_toggle,
            CommandOrder,
            "{} repeats the toggle",
            command.opcode
        );
        if control.event() {
            self.firmware.hcr = hcr.with_control(control.with_go(false));
        }
        require!(
            !control.event() || self.device.events.is_routed(EventType::COMMAND),
            CommandOrder,
            "no EQ takes command events"
        );
        require!(
            self.firmware.in_flight.len() + self.firmware.held.len()
                < 1 << self.device.config.log_max_commands(),
            CommandOrder,
            "too many commands at once"
        );
        let channel = if control.event() {
            Channel::Event(hcr.token())
        } else {
            Channel::Register
        };
        self.accept(command, channel);
        Ok(())
    }

    /// Decides when a command runs and is answered, and whether.
    fn accept(&mut self, command: Command, channel: Channel) {
        self.activity.commands += 1;
        self.firmware.unattended = false;
        let (before, after) = match channel {
            // At once, since a guest that spins on a register slows itself badly.
            Channel::Register => Default::default(),
            Channel::Event(_) => self.firmware.delays(&self.device.config, command.opcode),
        };
        let run = |reply_delay| Step::Run(command, channel, reply_delay, None);
        let (delay, step) = match self
            .device
            .injector
            .strike(Occasion::Command(Some(command.opcode)))
        {
            None => (before, run(Some(after))),
            Some(Effect::Refuse(status)) => (before, Step::Report(channel, status, 0)),
            Some(Effect::Mute) => (before, run(None)),
            Some(Effect::Hold) => return self.firmware.held.push(run(Some(after))),
            Some(Effect::Delay(time)) => (time, run(Some(Duration::ZERO))),
            Some(Effect::DelayReply(time)) => (Duration::ZERO, run(Some(time))),
            Some(Effect::Garble(garble)) => (
                before,
                Step::Run(command, channel, Some(after), Some(garble)),
            ),
            Some(effect @ (Effect::Catastrophe | Effect::Vanish)) => {
                self.stop(effect);
                return;
            }
            Some(_) => return,
        };
        self.firmware
            .in_flight
            .push((self.device.now + delay, step));
    }

    /// Runs and reports the commands whose time has come.
    pub(crate) fn run_firmware(&mut self) {
        let now = self.device.now;
        while let Some(index) = self
            .firmware
            .in_flight
            .iter()
            .position(|&(due, _)| due <= now)
        {
            match self.firmware.in_flight.remove(index).1 {
                Step::Run(command, channel, delay, garble) => {
                    let (status, output) = self.execute(&command);
                    if let Some(garble) = garble {
                        self.device.garble(&command, garble);
                    }
                    let report = Step::Report(channel, status, output);
                    self.firmware
                        .in_flight
                        .extend(delay.map(|delay| (now + delay, report)));
                }
                Step::Report(Channel::Event(token), status, output) => {
                    let event = Eqe::zeroed()
                        .with_kind(EventType::COMMAND)
                        .with_token(token);
                    self.device
                        .raise(event.with_status(status).with_output(output));
                }
                Step::Report(Channel::Register, status, output) => {
                    let hcr = self.firmware.hcr;
                    let control = hcr.control().with_go(false).with_status(status);
                    self.firmware.hcr = hcr.with_output(output).with_control(control);
                }
            }
        }
    }

    fn execute(&mut self, command: &Command) -> (Status, u64) {
        self.device.tracer.line(format_args!(
            "command {} modifier={:#x} input={:#x} input_modifier={:#x}",
            command.opcode, command.modifier, command.input, command.input_modifier
        ));
        match self.dispatch(command) {
            Ok(output) => (Status::OK, output),
            Err(Refusal { status, violation }) => {
                self.device.tracer.line(format_args!("  refused {status}"));
                log::debug!("hca{}: {command:x?} failed: {status}", self.device.index);
                if let Some(Violation { rule, detail }) = violation {
                    let detail =
                        format!("{} {:#x}: {detail}", command.opcode, command.input_modifier);
                    self.device.violations.report(Violation { rule, detail });
                }
                (status, 0)
            }
        }
    }

    fn dispatch(&mut self, command: &Command) -> Reply {
        let front_end = self.device.front_end;
        if let Some(reply) = front_end
            .command(self, command)
            .or_else(|| self.start_command(command))
        {
            return reply;
        }
        let handler = match command.opcode {
            Opcode::SET_PORT => Self::set_port,
            Opcode::INIT_PORT | Opcode::CLOSE_PORT => Self::open_or_close_port,
            Opcode::MAD_IFC => Self::process_mad,
            Opcode::MAD_DEMUX if self.device.caps.mad_demux() => Self::demultiplex_mads,
            Opcode::CONF_SPECIAL_QP => Self::configure_special_qps,
            Opcode::READ_MCG | Opcode::WRITE_MCG => Self::access_group,
            Opcode::MGID_HASH => Self::hash_group,
            Opcode::SW2HW_MPT => Self::create_mpt,
            Opcode::HW2SW_MPT => Self::destroy_mpt,
            Opcode::MODIFY_MPT if self.device.config.family() == Family::Tavor => Self::grow_region,
            Opcode::WRITE_MTT => Self::write_mtt,
            Opcode::QUERY_MPT => Self::query_mpt,
            Opcode::SYNC_TPT => Self::synchronise_mpts,
            Opcode::SW2HW_EQ => Self::create_eq,
            Opcode::HW2SW_EQ | Opcode::HW2SW_CQ | Opcode::HW2SW_SRQ => Self::destroy_queue,
            Opcode::MAP_EQ => Self::map_eq,
            Opcode::SW2HW_CQ => Self::create_cq,
            Opcode::MODIFY_CQ => Self::modify_cq,
            Opcode::SW2HW_SRQ => Self::create_srq,
            Opcode::QUERY_SRQ => Self::query_srq,
            Opcode::ARM_SRQ => Self::arm_srq,
            Opcode::RST2INIT_QP => Self::create_qp,
            Opcode::TO_RST_QP => Self::destroy_qp,
            Opcode::QUERY_QP => Self::query_qp,
            opcode if crate::transport::transition(opcode).is_some() => Self::modify_qp,
            _ => return Err(violation!(UnknownCommand, "this chip has no such command").into()),
        };
        self.require_stage(Stage::Open..=Stage::Open)?;
        handler(self, command)
    }
}

/// Refuses any opcode modifier but these.
pub(crate) fn check_modifier(command: &Command, known: &[u8]) -> Checked {
    require!(
        known.contains(&command.modifier),
        UnknownCommand,
        "modifier {}",
        command.modifier
    );
    Ok(())
}
