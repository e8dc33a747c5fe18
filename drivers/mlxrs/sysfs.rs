// SPDX-License-Identifier: GPL-2.0

//! The files that `mlx4_core` has for each port, in the directory of the PCI function.

use crate::{
    port_mtu,
    port_type,
    recovery::Service, //
};
use kernel::{
    fmt,
    prelude::*,
    sync::Arc, //
};
use support::sysfs::Attribute;

pub(crate) struct PortFile {
    service: Arc<Service>,
    /// 0 or 1.
    index: usize,
}

impl PortFile {
    fn show_type(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (state, index) = (self.service.state.lock(), self.index % 2);
        port_type::show(
            state.lasting.options.port_types[index],
            &state.ports[index],
            f,
        )
    }

    fn store_type(&self, text: &str) -> Result {
        self.service
            .set_port_type(self.index, port_type::parse(text)?)
    }

    fn show_mtu(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (state, index) = (self.service.state.lock(), self.index % 2);
        let code = match &state.ports[index] {
            port if port.infiniband => port.mtu,
            _ => state.lasting.options.port_mtus[index],
        };
        writeln!(f, "{}", port_mtu::bytes(code))
    }

    fn store_mtu(&self, text: &str) -> Result {
        self.service
            .set_port_mtu(self.index, port_mtu::parse(text)?)
    }
}

/// Creates the files of each port that the adapter has.
pub(crate) fn port_files(service: &Arc<Service>) -> Result<KVec<Attribute<PortFile>>> {
    let names = [
        (c"mlx4_port1", c"mlx4_port1_mtu"),
        (c"mlx4_port2", c"mlx4_port2_mtu"),
    ];
    let (function, ports) = (&service.function, service.state.lock().ports);
    let mut files = KVec::new();
    for (index, ((of_type, of_mtu), port)) in names.into_iter().zip(ports).enumerate() {
        if port.protocol().is_none() {
            continue;
        }
        let data = || PortFile {
            service: service.clone(),
            index,
        };
        let file = Attribute::new(
            function,
            of_type,
            data(),
            (PortFile::show_type, PortFile::store_type),
        )?;
        files.push(file, GFP_KERNEL)?;
        let file = Attribute::new(
            function,
            of_mtu,
            data(),
            (PortFile::show_mtu, PortFile::store_mtu),
        )?;
        files.push(file, GFP_KERNEL)?;
    }
    Ok(files)
}
