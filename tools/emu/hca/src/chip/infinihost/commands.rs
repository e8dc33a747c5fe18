// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that only InfiniHost has, and those that it handles in its own way.

use hca::command::{Opcode, Status};
use hca::firmware::InitPort;
use hca::infinihost::{modifier, Ddr};
use hca::mad::{Attribute, Class, Mad};

use super::contexts;
use super::ddr::{DDR_END, DDR_START};
use crate::config::Quirk;
use crate::device::Device;
use crate::firmware::Stage::{Reset, Running};
use crate::firmware::{
    icm, ports, qp, Command, Handler, Hca, Reply, ANY_STAGE, OPEN, RUNNING_OR_OPEN,
};
use crate::management::is_subnet;

const FIRST_VENDOR_ATTRIBUTE: u16 = 0xff00;
const DDR: Ddr = Ddr::zeroed().with_start(DDR_START).with_end(DDR_END);

pub(super) fn tavor(_: &Device, command: &Command) -> Option<Handler> {
    let handler: Handler = match command.opcode {
        Opcode::SYS_EN => (Reset..=Reset, |hca, _| hca.enter_stage(Running)),
        Opcode::SYS_DIS => (Running..=Running, |hca, _| hca.enter_stage(Reset)),
        Opcode::QUERY_DDR => (RUNNING_OR_OPEN, query_ddr),
        Opcode::MODIFY_MPT => (OPEN, contexts::modify_mpt),
        opcode => return both(opcode),
    };
    Some(handler)
}

pub(super) fn arbel(device: &Device, command: &Command) -> Option<Handler> {
    let has_lam = device.has_quirk(Quirk::OnboardMemory);
    let handler: Handler = match command.opcode {
        Opcode::ENABLE_LAM if has_lam => (Reset..=Reset, enable_lam),
        Opcode::ENABLE_LAM => (ANY_STAGE, |_, _| Err(Status::LAM_NOT_PRESENT.into())),
        Opcode::SYS_DIS | Opcode::DISABLE_LAM if has_lam => {
            (ANY_STAGE, |_, _| Err(Status::BAD_OP.into()))
        }
        opcode => return both(opcode).or_else(|| icm::handler(opcode)),
    };
    Some(handler)
}

fn both(opcode: Opcode) -> Option<Handler> {
    let handler: Handler = match opcode {
        Opcode::INIT_PORT => (OPEN, init_port),
        Opcode::MAD_IFC => (OPEN, |hca, command| ports::mad_ifc(hca, command, has_agent)),
        Opcode::CONF_SPECIAL_QP => (OPEN, conf_special_qp),
        Opcode::MODIFY_CQ => (OPEN, contexts::resize_cq),
        Opcode::TO_RST_QP => (OPEN, |hca, command| qp::to_rst_qp(hca, command, true)),
        _ => return None,
    };
    Some(handler)
}

fn query_ddr(hca: &mut Hca, command: &Command) -> Reply {
    let hidden = hca.device.params.config.hidden_ddr;
    command.outbox(&hca.device)?.put(&DDR.with_hidden(hidden))
}

/// Lets Arbel's firmware use the memory on the board, which the host never sees.
fn enable_lam(hca: &mut Hca, command: &Command) -> Reply {
    command.outbox(&hca.device)?.put(&DDR.with_hidden(true))
}

fn init_port(hca: &mut Hca, command: &Command) -> Reply {
    // The mailbox is only traced, since a port always has all that its chip offers.
    command.inbox(&hca.device)?.get::<InitPort>();
    ports::init_or_close_port(hca, command)
}

/// Whether ib_mthca ever passes such a MAD to firmware.
fn has_agent(mad: &Mad) -> bool {
    let attribute = mad.attribute();
    match mad.class() {
        Class::PERFORMANCE | Class::MELLANOX_1 | Class::MELLANOX_2 => true,
        _ => {
            is_subnet(mad)
                && attribute != Attribute::SM_INFO
                && attribute.0 < FIRST_VENDOR_ATTRIBUTE
        }
    }
}

/// Takes the QPNs of either QP0 or QP1, for both ports.
fn conf_special_qp(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[modifier::CONFIGURE_QP0, modifier::CONFIGURE_QP1])?;
    let base = Some(command.number()).filter(|&base| base != 0);
    hca.device.ports.special_qps[usize::from(command.modifier)] = base;
    ports::check_special_qp_base(command, 2)
}
