// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands about the multicast group table.

use hca::command::Opcode;
use hca::multicast::{Group, GroupHash, Member};
use hca::Layout;

use super::command::{Command, Reply};
use super::state::Hca;
use crate::memory::ObjectKind;

pub(super) fn mgid_hash(hca: &mut Hca, command: &Command) -> Reply {
    let request: GroupHash = command.inbox(&hca.device)?.get();
    Ok(hca.device.ports.mcgs.hash(request.gid()).into())
}

pub(super) fn read_or_write_mcg(hca: &mut Hca, command: &Command) -> Reply {
    let (device, index) = (&mut hca.device, command.input_modifier);
    require!(
        !device.params.init.managed_steering(),
        CommandOrder,
        "steering is device-managed"
    );
    require!(
        index >> device.params.init.log_groups() == 0,
        BadParameter,
        "the table is not that long"
    );
    device.memory.check_contexts(ObjectKind::Group, index)?;
    if command.opcode == Opcode::READ_MCG {
        command
            .outbox(device)?
            .memory
            .write(0, &device.ports.mcgs.read(index));
    } else {
        let mut entry = vec![0; device.ports.mcgs.entry_size];
        let mailbox = command.inbox(device)?;
        mailbox.get::<Group>();
        mailbox.memory.read(0, &mut entry);
        let members = entry[Group::SIZE..]
            .chunks(Member::SIZE)
            .map(Member::read_from);
        for member in members.take_while(|member| member.qpn() != 0) {
            device.monitor.tracer.input(member);
        }
        device.ports.mcgs.write(index, entry);
    }
    Ok(0)
}
