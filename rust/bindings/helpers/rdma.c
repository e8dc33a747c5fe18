// SPDX-License-Identifier: GPL-2.0

#include <linux/if_arp.h>
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/pci.h>
#include <linux/rcupdate.h>
#include <linux/rtnetlink.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/uverbs_ioctl.h>

#if !IS_ENABLED(CONFIG_INFINIBAND_USER_ACCESS)
#error "The kernel must be configured with INFINIBAND and INFINIBAND_USER_ACCESS"
#endif

/* synchronize_rcu_tasks() would not wait for a task that has been preempted. */
#if defined(CONFIG_PREEMPTION) && !defined(CONFIG_TASKS_RCU)
#error "A preemptible kernel must be configured with TASKS_RCU, which tracing or BPF selects"
#endif

struct mutex *rust_helper_rdma_client_lock(void)
{
	static DEFINE_MUTEX(rdma_client_lock);

	return &rdma_client_lock;
}

struct ib_device *rust_helper_ib_alloc_device_sized(size_t size)
{
	return _ib_alloc_device(size, &init_net);
}

struct ib_device *rust_helper_rdma_device_to_ibdev(struct device *device)
{
	return rdma_device_to_ibdev(device);
}

void rust_helper_ib_flush_events(void)
{
	flush_workqueue(ib_wq);
}

struct ib_ucontext *rust_helper_rdma_udata_to_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

struct ib_umem *rust_helper_ib_umem_get_va(struct ib_device *device,
					   unsigned long addr, size_t size,
					   int access)
{
	return ib_umem_get_va(device, addr, size, access);
}

void rust_helper___rdma_umem_block_iter_start(struct ib_block_iter *biter,
					      struct ib_umem *umem,
					      unsigned long pgsz)
{
	__rdma_umem_block_iter_start(biter, umem, pgsz);
}

int rust_helper_rdma_user_mmap_phys(struct ib_ucontext *ucontext,
				    struct vm_area_struct *vma,
				    phys_addr_t addr, unsigned long size,
				    bool write_combining)
{
	pgprot_t prot = write_combining ?
				pgprot_writecombine(vma->vm_page_prot) :
				pgprot_noncached(vma->vm_page_prot);

	return rdma_user_mmap_io(ucontext, vma, PHYS_PFN(addr), size, prot, NULL);
}

bool rust_helper_pci_resource_is_mem(struct pci_dev *pdev, unsigned int bar)
{
	return bar < PCI_STD_NUM_BARS &&
	       (pci_resource_flags(pdev, bar) &
		(IORESOURCE_MEM | IORESOURCE_UNSET)) == IORESOURCE_MEM;
}

void rust_helper_wait_for_running_tasks(void)
{
	synchronize_rcu_tasks();
}

bool rust_helper_rdma_udata_has_attr(struct ib_udata *udata, u16 id)
{
	return uverbs_attr_is_valid(rdma_udata_to_uverbs_attr_bundle(udata), id);
}

int rust_helper_ib_device_set_interface(struct ib_device *device,
					struct device *interface, u32 port)
{
	struct net_device *ndev;
	int ret = -ENODEV;

	/* The class itself is not exported, but no other has its name. */
	if (!interface->class || strcmp(interface->class->name, "net"))
		return -EINVAL;

	ndev = to_net_dev(interface);
	rtnl_lock();
	if (ndev->reg_state == NETREG_REGISTERED)
		ret = ib_device_set_netdev(device, ndev, port);
	rtnl_unlock();
	return ret;
}

/* IPoIB does not tell ib_core which port each of its interfaces is on. */
struct net_device *rust_helper_ib_find_interface(struct ib_device *device, u32 port)
{
	struct ib_port_data *data = &device->port_data[port];
	struct net_device *ndev;

	if (!rdma_protocol_ib(device, port)) {
		guard(spinlock_irqsave)(&data->netdev_lock);
		ndev = rcu_dereference_protected(data->netdev, true);
		dev_hold(ndev);
		return ndev;
	}

	guard(rcu)();
	for_each_netdev_rcu(&init_net, ndev) {
		if (ndev->type == ARPHRD_INFINIBAND && ndev->dev.parent == device->dev.parent &&
		    ndev->dev_port + 1 == port) {
			dev_hold(ndev);
			return ndev;
		}
	}
	return NULL;
}

void rust_helper_ib_query_interface(struct ib_device *device, u32 port,
				    struct ib_port_attr *attr)
{
	struct net_device *ndev = ib_device_get_netdev(device, port);
	enum ib_mtu mtu = ndev ? iboe_get_mtu(READ_ONCE(ndev->mtu)) : 0;

	attr->ip_gids = true;
	attr->state = ndev ? ib_get_curr_port_state(ndev) : IB_PORT_DOWN;
	attr->phys_state = attr->state == IB_PORT_ACTIVE ?
				   IB_PORT_PHYS_STATE_LINK_UP :
				   IB_PORT_PHYS_STATE_DISABLED;
	attr->active_mtu = mtu ? min(mtu, attr->max_mtu) : IB_MTU_256;
	dev_put(ndev);
}
