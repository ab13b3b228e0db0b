sw_library(sw_mount_ops SOURCES explainer.cc mount_subject.cc PUBLIC sw_doctor sw_ops sw_vfs)
