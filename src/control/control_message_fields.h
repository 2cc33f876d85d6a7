#pragma once

#include "control/control_messages.h"
#include "images/types/image_fields.h"
#include "tables/request/table_request_fields.h"
#include "volumes/types/volume_fields.h"

namespace feedline {

FL_FIELDS(TenantQuota, bytes, share)
FL_FIELDS(Settings, cache_dir, cache_size, memory, patience, passthrough, resend, no_open, expire_only,
          listen, tls_cert, tls_key, tls_ca, insecure, endpoint_ttl, advertise, cluster, peers, lease, token,
          url, flight_listen, flight_url, file_mounts, snapshotter, store, external_worker, log_format,
          max_bandwidth, cache_dirs, zone, repair_after, other_token, keep_free, tenant_quotas, direct_writes)
FL_FIELDS(Target, path, address, caller, identity, store)
FL_FIELDS(Mount, source, folder, ttl, profile, allow_other, single_object, writes, volume, ignore_modes,
          size_limit_file, allow_idmap)
FL_FIELDS(MountList, mounts)
FL_FIELDS(Sync, target, brief)
FL_FIELDS(UnsentCommand, target, action, save_to, caller)
FL_FIELDS(UnsentChange, path, action, bytes, state, cause, waits_for)
FL_FIELDS(UnsentList, changes)
FL_FIELDS(Unmount, folder)
FL_FIELDS(StartPreload, target, paths, pinned_until, detach, replicas, here)
FL_FIELDS(StartPrefetch, target, paths)
FL_FIELDS(NamedSource, id, name, source, writable, single_object, retired, added)
FL_FIELDS(AddSource, named, replace)
FL_FIELDS(RemoveSource, name)
FL_FIELDS(SourceList, sources)
FL_FIELDS(EndpointInfo, url, access_key, secret_key, token, ca_file, flight_url, monitor_token)
FL_FIELDS(LoadTable, request, path)
FL_FIELDS(DropTable, name)
FL_FIELDS(CheckTable, name, caller)
FL_FIELDS(TableHealth, problem)
FL_FIELDS(MeasureCached, target)
FL_FIELDS(CachedBytes, bytes, origin, index)
FL_FIELDS(TableList, tables)
FL_FIELDS(SealVolume, request, source, is_update, id)
FL_FIELDS(VerifyVolume, request)
FL_FIELDS(DeleteVolume, request)
FL_FIELDS(ListVolumes, store, caller)
FL_FIELDS(VolumeList, versions, problems)
FL_FIELDS(PreloadImage, request)
FL_FIELDS(RemoveImage, request)
FL_FIELDS(ListImages, request)
FL_FIELDS(ImageList, images)
FL_FIELDS(Evict, target)
FL_FIELDS(Refresh, target)
FL_FIELDS(TrySource, target)
FL_FIELDS(TryWriting, target)
FL_FIELDS(WriteReport::Step, subject, text, is_limit, has_failed)
FL_FIELDS(WriteReport, steps)
FL_FIELDS(WorkerHello, pid)
FL_FIELDS(AttachMount, id, mount, init)
FL_FIELDS(Done, summary, is_partial)
FL_FIELDS(Failed, error)
FL_FIELDS(Progress, source, files, bytes, done_bytes, surveyed)
FL_FIELDS(UploadFailure, path, cause)
FL_FIELDS(UploadStatus, files, bytes, failed, notices)
FL_FIELDS(ReadStats, read_bytes, fetched_bytes, peer_bytes, crowded_bytes, throttles, remote_wait, disk_wait)
FL_FIELDS(ReadStatus, total, recent, working_set_bytes, is_throttled, in_outage, is_denied)
FL_FIELDS(Diagnosis, cause, text, advice, missing_bytes)
FL_FIELDS(MachineLoad, window, processors, quota_exhausted, own_processors, disk, storing)
FL_FIELDS(MountStatus, id, source, folder, profile, ttl, passthrough, writes, is_kernels, reads, uploads,
          diagnosis, tenant)
FL_FIELDS(CacheDiskStatus, folder, used_bytes, problem)
FL_FIELDS(CacheStatus, folder, unpinned_bytes, capacity_bytes, used_bytes, pinned_bytes, hit_bytes,
          miss_bytes, fetched_bytes, peer_bytes, shared_bytes, disks, notices)
FL_FIELDS(MemberStatus, address, zone, self, problem, age_seconds, capacity_bytes, used_bytes, pinned_bytes,
          hit_bytes, peer_bytes, fetched_bytes, shared_bytes)
FL_FIELDS(PeerCalls, made, served, sent_bytes)
FL_FIELDS(ClusterStatus, members, calls, other_zone_bytes, problem)
FL_FIELDS(WorkspaceStatus, source, folder, uploads)
FL_FIELDS(TenantStatus, name, cached_bytes, held_bytes, quota_bytes)
FL_FIELDS(DaemonStatus, pid, supervisor_pid, restarts, problem, endpoint, flight, mounts, preloads, cache,
          uploads, cluster, load, workspaces, stopping, tenants)

}  // namespace feedline
