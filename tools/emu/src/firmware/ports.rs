// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands about ports and multicast.

use hca::{
    command::{Opcode, Status},
    firmware::{InitPort, SetPort},
    infinihost,
    multicast::{Group, GroupHash, Member},
    Layout,
};

use super::{check_modifier, Command, Reply};
use crate::{
    adapter::{Adapter, Kind},
    chip::Family,
    subnet::Port,
    violation::Checked,
};

const MTU_4096: u8 = 5;
/// A port's buffers hold packets of 4096 bytes for no more data VLs than this.
const VLS_AT_MTU_4096: u8 = 4;

impl Adapter {
    /// The port in the low byte of the input modifier.
    pub(crate) fn port_of(&mut self, command: &Command) -> Checked<&mut Port> {
        let number = command.input_modifier as u8;
        self.device
            .agent
            .port_mut(number)
            .ok_or_else(|| violation!(BadParameter, "there is no port {number}"))
    }

    pub(super) fn open_or_close_port(&mut self, command: &Command) -> Reply {
        if command.opcode == Opcode::INIT_PORT && self.device.config.family() != Family::ConnectX {
            // It is only traced: a port has all that its chip offers.
            self.device.inbox(command)?.get::<InitPort>();
        }
        let number = usize::from(command.input_modifier as u8);
        let port_type = self.device.config.port_types.get(number.wrapping_sub(1));
        let open =
            command.opcode == Opcode::INIT_PORT && port_type.is_some_and(|port| port.infiniband);
        self.port_of(command)?.open = open;
        Ok(0)
    }

    pub(super) fn set_port(&mut self, command: &Command) -> Reply {
        check_modifier(command, &[0])?;
        let request: SetPort = self.device.inbox(command)?.get();
        let max_mtu = self.device.config.family().max_mtu();
        let port = self.port_of(command)?;

        let mut info = port.info.with_capabilities(request.capabilities());
        if request.change_mtu() {
            require!(
                (1..=max_mtu).contains(&request.mtu()),
                BadParameter,
                "MTU code {}",
                request.mtu()
            );
            info = info
                .with_max_mtu(request.mtu())
                .with_mtu(request.mtu().min(info.mtu()));
        }
        if request.change_vls() {
            require!(
                request.vls().is_power_of_two(),
                BadParameter,
                "{} VLs",
                request.vls()
            );
            if info.max_mtu() == MTU_4096 && request.vls() > VLS_AT_MTU_4096 {
                return Err(Status::BAD_SIZE.into());
            }
            info = info.with_max_vls(request.vls().ilog2() as u8 + 1);
        }
        if request.reset_qkey_violations() {
            info = info.with_qkey_violations(0);
        }
        port.info = info;
        Ok(0)
    }

    pub(super) fn configure_special_qps(&mut self, command: &Command) -> Reply {
        let base = Some(command.input_modifier & 0xff_ffff).filter(|&base| base != 0);
        let alignment = if self.device.config.family() == Family::ConnectX {
            check_modifier(command, &[0])?;
            self.device.special_qps = [base, base.map(|base| base + 2)];
            8
        } else {
            check_modifier(
                command,
                &[
                    infinihost::modifier::CONFIGURE_QP0,
                    infinihost::modifier::CONFIGURE_QP1,
                ],
            )?;
            self.device.special_qps[usize::from(command.modifier)] = base;
            2
        };
        require!(
            command.input_modifier % alignment == 0,
            BadParameter,
            "the base is no multiple of {alignment}"
        );
        Ok(0)
    }

    pub(super) fn hash_group(&mut self, command: &Command) -> Reply {
        let request: GroupHash = self.device.inbox(command)?.get();
        Ok(self.device.groups.hash(request.gid()).into())
    }

    pub(super) fn access_group(&mut self, command: &Command) -> Reply {
        let (device, index) = (&mut self.device, command.input_modifier);
        require!(
            index >> device.init.log_groups() == 0,
            BadParameter,
            "the table is not that long"
        );
        device.memory.check_contexts(Kind::Group, index)?;
        if command.opcode == Opcode::READ_MCG {
            device
                .outbox(command)?
                .memory
                .write(0, &device.groups.read(index));
        } else {
            let mut entry = vec![0; device.groups.entry_size];
            let mailbox = device.inbox(command)?;
            mailbox.get::<Group>();
            mailbox.memory.read(0, &mut entry);
            let members = entry[Group::SIZE..]
                .chunks(Member::SIZE)
                .map(Member::read_from);
            for member in members.take_while(|member| member.qpn() != 0) {
                device.tracer.input(member);
            }
            device.groups.write(index, entry);
        }
        Ok(0)
    }
}
