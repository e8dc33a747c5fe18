// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the function for a command, runs it, and reports what the driver did wrong.

use hca::command::{Opcode, Status};

use super::command::{Command, CommandError, Reply};
use super::state::{Handler, Hca, Stage, ANY_STAGE, OPEN, RUNNING_OR_OPEN};
use super::{init_hca, mcg, mpt, ports, qp, query, queues};
use crate::device::Device;
use crate::transport::transition;
use crate::violation::Violation;

/// Finds the handler of a command that a chip has to itself, or handles in its own way.
pub(crate) type ChipCommands = fn(&Device, &Command) -> Option<Handler>;

fn shared_handler(opcode: Opcode) -> Option<Handler> {
    let handler: Handler = match opcode {
        Opcode::NOP => (ANY_STAGE, |_, _| Ok(0)),
        Opcode::QUERY_FW => (ANY_STAGE, query::query_fw),
        Opcode::QUERY_ADAPTER => (RUNNING_OR_OPEN, query::query_adapter),
        Opcode::QUERY_DEV_CAP => (RUNNING_OR_OPEN, query::query_dev_cap),
        Opcode::QUERY_HCA => (OPEN, query::query_hca),
        Opcode::INIT_HCA => (Stage::Running..=Stage::Running, init_hca::init_hca),
        Opcode::CLOSE_HCA => (OPEN, init_hca::close_hca),
        Opcode::SET_PORT => (OPEN, ports::set_port),
        Opcode::INIT_PORT | Opcode::CLOSE_PORT => (OPEN, ports::init_or_close_port),
        Opcode::READ_MCG | Opcode::WRITE_MCG => (OPEN, mcg::read_or_write_mcg),
        Opcode::MGID_HASH => (OPEN, mcg::mgid_hash),
        Opcode::SW2HW_MPT => (OPEN, mpt::sw2hw_mpt),
        Opcode::HW2SW_MPT => (OPEN, mpt::hw2sw_mpt),
        Opcode::WRITE_MTT => (OPEN, mpt::write_mtt),
        Opcode::QUERY_MPT => (OPEN, mpt::query_mpt),
        Opcode::SYNC_TPT => (OPEN, mpt::sync_tpt),
        Opcode::SW2HW_EQ => (OPEN, queues::sw2hw_eq),
        Opcode::HW2SW_EQ | Opcode::HW2SW_CQ | Opcode::HW2SW_SRQ => (OPEN, queues::hw2sw_queue),
        Opcode::MAP_EQ => (OPEN, queues::map_eq),
        Opcode::SW2HW_CQ => (OPEN, queues::sw2hw_cq),
        Opcode::SW2HW_SRQ => (OPEN, queues::sw2hw_srq),
        Opcode::QUERY_SRQ => (OPEN, queues::query_srq),
        Opcode::ARM_SRQ => (OPEN, queues::arm_srq),
        Opcode::RST2INIT_QP => (OPEN, qp::rst2init_qp),
        Opcode::QUERY_QP => (OPEN, qp::query_qp),
        _ if transition(opcode).is_some() => (OPEN, qp::modify_qp),
        _ => return None,
    };
    Some(handler)
}

fn run(hca: &mut Hca, chip: ChipCommands, command: &Command) -> Reply {
    let handler = chip(&hca.device, command).or_else(|| shared_handler(command.opcode));
    let (stages, function) =
        handler.ok_or_else(|| violation!(UnknownCommand, "this chip has no such command"))?;
    hca.require_stage(stages)?;
    function(hca, command)
}

/// Runs a command, and returns its status and its immediate result.
pub(super) fn execute(hca: &mut Hca, chip: ChipCommands, command: &Command) -> (Status, u64) {
    hca.device.monitor.tracer.line(format_args!(
        "command {} modifier={:#x} input={:#x} input_modifier={:#x}",
        command.opcode, command.modifier, command.input, command.input_modifier
    ));
    match run(hca, chip, command) {
        Ok(output) => (Status::OK, output),
        Err(CommandError { status, violation }) => {
            let monitor = &mut hca.device.monitor;
            monitor.tracer.line(format_args!("  refused {status}"));
            log::debug!("hca{}: {command:x?} failed: {status}", monitor.index);
            if let Some(Violation { rule, detail }) = violation {
                let detail = format!("{} {:#x}: {detail}", command.opcode, command.input_modifier);
                monitor.violations.report(Violation { rule, detail });
            }
            (status, 0)
        }
    }
}
