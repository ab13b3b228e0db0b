#pragma once

#include "client/chunks/sync_client.h"
#include "common/security/grpc_keyring.h"

namespace sw {

// SeaweedFS has no call that only syncs. This one copies the volume's first byte, before which the server syncs it.
std::unique_ptr<SyncClient> make_grpc_sync_client(const GrpcKeyring& keyring);

}  // namespace sw
