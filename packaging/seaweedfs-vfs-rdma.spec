# `./run package` fills in the version. For further flags: rpmbuild --define 'cmake_flags ...'
%global unit_dir %{_prefix}/lib/systemd/system
%global reload_units [ ! -d /run/systemd/system ] || systemctl daemon-reload || :

Name:           seaweedfs-vfs-rdma
Version:        0
Release:        1
Summary:        SeaweedFS mount that reads by RDMA
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  boost-devel cmake >= 3.22 gcc-c++ make
BuildRequires:  /usr/bin/grpc_cpp_plugin /usr/bin/protoc
BuildRequires:  cmake(cxxopts) cmake(fmt) cmake(nlohmann_json) cmake(spdlog)
BuildRequires:  pkgconfig(fuse3) >= 3.14 pkgconfig(grpc++) pkgconfig(libibverbs) pkgconfig(libisal)
BuildRequires:  pkgconfig(librdmacm) pkgconfig(libsystemd) pkgconfig(mount) pkgconfig(openssl) pkgconfig(protobuf)
BuildRequires:  pkgconfig(prometheus-cpp-core) pkgconfig(tomlplusplus)

# The verbs providers come with libibverbs.
Requires:       fuse3 libibverbs rdma-core
Recommends:     seaweedfs-rdma-ctl
Conflicts:      seaweedfs-vfs
Obsoletes:      seaweedfs-vfs
Provides:       seaweedfs-vfs

%description
Mounts SeaweedFS with "mount -t seaweedvfs", through FUSE or, if you choose,
the seaweedvfs kernel module. Reads go by RDMA where a volume server offers
it, and by HTTP elsewhere.

%package -n seaweedfs-rdma-volume
Summary:        RDMA exporter for SeaweedFS volume servers
Requires:       libibverbs rdma-core
Recommends:     seaweedfs-rdma-ctl

%description -n seaweedfs-rdma-volume
Runs beside a stock volume server, and lets seaweedfs-vfs-rdma clients read
its data by RDMA. It never writes to the volumes.

%package -n seaweedfs-rdma-ctl
Summary:        Status and diagnosis for SeaweedFS mounts and RDMA exporters

%description -n seaweedfs-rdma-ctl
sw-rdma-ctl shows whether reads go by RDMA and why not, and steers the daemons
of this host. A Grafana dashboard and Prometheus alert rules come with it.

%prep
%setup -q

%build
%{?set_build_flags}
cmake -B build -DSW_TESTS=OFF -DCMAKE_INSTALL_PREFIX=%{_prefix} -DCMAKE_INSTALL_SBINDIR=%{_sbindir} \
  -DCMAKE_INSTALL_DOCDIR=%{_docdir}/%{name} %{?cmake_flags}
cmake --build build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build
install -d %{buildroot}/etc/seaweedfs-rdma-volume

# Nothing is enabled, started or restarted.
%post
%{reload_units}

%postun
%{reload_units}

%post -n seaweedfs-rdma-volume
systemd-sysusers seaweedfs-rdma-volume.conf || :
[ ! -S /run/dbus/system_bus_socket ] || systemctl reload dbus || :
%{reload_units}

%preun -n seaweedfs-rdma-volume
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl stop 'sw-rdma-volume@*.service' || :
fi

%postun -n seaweedfs-rdma-volume
%{reload_units}

%files
%license LICENSE
%doc %{_docdir}/%{name}
%dir /etc/seaweedfs-vfs
%config(noreplace) /etc/seaweedfs-vfs/config
%{_bindir}/sw-kd
%{_bindir}/sw-rdma-kd
%{_sbindir}/*.seaweedvfs
%{unit_dir}/seaweed-vfs*.service
%{unit_dir}/remote-fs.target.d
%{_mandir}/man8/*.seaweedvfs.8*
%{_mandir}/man8/sw-*kd.8*
%{_datadir}/bash-completion/completions/sw-*kd
%{_datadir}/zsh/site-functions/_sw-rdma-kd
%{_datadir}/dbus-1/system.d/org.seaweedfs.rdma.mount.conf

%files -n seaweedfs-rdma-volume
%license LICENSE
%doc %{_datadir}/doc/seaweedfs-rdma-volume
%dir /etc/seaweedfs-rdma-volume
%{_bindir}/sw-rdma-volume
%{unit_dir}/sw-rdma-volume@.service
%{_mandir}/man8/sw-rdma-volume.8*
%{_datadir}/bash-completion/completions/sw-rdma-volume
%{_datadir}/zsh/site-functions/_sw-rdma-volume
%{_datadir}/dbus-1/system.d/org.seaweedfs.rdma.exporter.conf
%{_prefix}/lib/sysusers.d/seaweedfs-rdma-volume.conf

%files -n seaweedfs-rdma-ctl
%license LICENSE
%{_bindir}/sw-rdma-ctl
%{_datadir}/seaweedfs-rdma-ctl
%{_mandir}/man8/sw-rdma-ctl.8*
%{_datadir}/bash-completion/completions/sw-rdma-ctl
%{_datadir}/zsh/site-functions/_sw-rdma-ctl
