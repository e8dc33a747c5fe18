// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Subnet management of the device's own ports, through the kernel's MAD interface.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::fd::AsRawFd,
};

use anyhow::{ensure, Context, Result};
use hca::{
    mad::{Attribute, Class, Mad, MadStatus, Method},
    packet::PERMISSIVE_LID,
};

use super::Device;

/// `struct ib_user_mad_reg_req`. All zeros ask for an agent on QP0 that only gets replies.
type Registration = [u32; 7];
/// The words of `struct ib_user_mad_hdr`, from `id` on.
type Header = [u32; 16];

const TIMEOUT_MS: u32 = 20_000;

nix::ioctl_readwrite!(register_agent, 0x1b, 1, Registration);
nix::ioctl_none!(enable_pkey_index, 0x1b, 3);

/// Plays the subnet manager for one port, by datagrams with a directed route of no hops.
pub struct Manager {
    file: File,
    agent: u32,
}

impl Manager {
    pub fn open(device: &Device, port: u8) -> Result<Self> {
        let wanted = [device.name(), port.to_string()];
        let mut nodes = fs::read_dir("/sys/class/infiniband_mad")?.flatten();
        let node = nodes.find(|node| {
            let read = |name| fs::read_to_string(node.path().join(name)).unwrap_or_default();
            let is_umad = node.file_name().to_string_lossy().starts_with("umad");
            is_umad && [read("ibdev").trim(), read("port").trim()] == wanted
        });
        let name = node.context("the port has no MAD device")?.file_name();
        let path = std::path::Path::new("/dev/infiniband").join(name);
        let file = File::options().read(true).write(true).open(path)?;

        let mut registration = Registration::default();
        // SAFETY: The descriptor is open, and the request has the size that the kernel writes.
        unsafe {
            enable_pkey_index(file.as_raw_fd())?;
            register_agent(file.as_raw_fd(), &mut registration)?;
        }
        let [agent, ..] = registration;
        Ok(Self { file, agent })
    }

    fn exchange(&self, mad: Mad) -> Result<[u8; 64]> {
        let mut header = Header::default();
        (header[0], header[2], header[7]) = (self.agent, TIMEOUT_MS, PERMISSIVE_LID.into());
        let mad = mad
            .with_class(Class::SUBNET_DIRECTED)
            .with_directed_slid(PERMISSIVE_LID)
            .with_directed_dlid(PERMISSIVE_LID)
            .with_transaction(fastrand::u64(..));
        let mut bytes = header.map(u32::to_le_bytes).concat();
        bytes.extend(mad.to_bytes());
        (&self.file).write_all(&bytes)?;

        let len = (&self.file).read(&mut bytes)?;
        let reply = Mad::from_bytes(bytes[..len].last_chunk().context("no reply")?);
        let outcome = (reply.method(), reply.status());
        ensure!(
            outcome == (Method::GET_RESPONSE, MadStatus::OK),
            "{outcome:?}"
        );
        Ok(reply.data())
    }

    pub fn get(&self, attribute: Attribute, modifier: u32) -> Result<[u8; 64]> {
        self.exchange(Mad::get(attribute, modifier))
    }

    pub fn set(&self, attribute: Attribute, modifier: u32, data: [u8; 64]) -> Result<()> {
        let set = Mad::get(attribute, modifier).with_method(Method::SET);
        self.exchange(set.with_data(data)).map(drop)
    }
}
