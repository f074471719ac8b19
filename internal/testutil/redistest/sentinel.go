package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/redis/go-redis/v9"

	"switchboard/internal/testutil/poll"
)

// MasterName is the name under which a Sentinel knows its master.
const MasterName = "switchboard"

// Sentinel is a master, its replica, and one sentinel that monitors them.
type Sentinel struct {
	// Master and Replica keep their names after a failover.
	Master, Replica *Server

	sentinel *Server
	client   *redis.SentinelClient
}

// LaunchSentinel returns once the sentinel has a replica that it could promote. dataOptions applies to the master and the replica.
func LaunchSentinel(sentinelOptions, dataOptions Options) (*Sentinel, error) {
	sentinel := &Sentinel{}
	if err := sentinel.startProcesses(sentinelOptions, dataOptions); err != nil {
		sentinel.Close()
		return nil, err
	}
	return sentinel, nil
}

func (s *Sentinel) startProcesses(sentinelOptions, dataOptions Options) (err error) {
	ctx := context.Background()
	if s.Master, err = launch(dataOptions, "repl-diskless-sync-delay 0\n"); err != nil {
		return err
	}
	port := s.Master.process.port
	if s.Replica, err = launch(dataOptions, fmt.Sprintf("replicaof 127.0.0.1 %d\n", port)); err != nil {
		return err
	}
	// A sentinel discovers replicas at startup and then only every 10 s.
	if err := waitUntil("the replica to synchronize", func() bool {
		return s.Replica.hasReplicationInfo("master_link_status:up")
	}); err != nil {
		return err
	}
	config := fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]d 1\n"+
		"sentinel down-after-milliseconds %[1]s 1500\n"+
		"sentinel failover-timeout %[1]s 5000\n", MasterName, port)
	if s.sentinel, err = launch(sentinelOptions, config, "--sentinel"); err != nil {
		return err
	}
	s.client = redis.NewSentinelClient(&redis.Options{Addr: s.sentinel.Addr(), TLSConfig: s.sentinel.tls})
	return waitUntil("the sentinel to find the replica", func() bool {
		replicas := s.client.Replicas(ctx, MasterName).Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})
}

// URL is the sentinel's address as --redis-url takes it.
func (s *Sentinel) URL() string {
	return fmt.Sprintf("%s+sentinel://%s?master_name=%s", s.sentinel.scheme(), s.sentinel.certificateAddr(), MasterName)
}

// StopReplication prevents later writes from reaching the replica, so that a failover loses them.
func (s *Sentinel) StopReplication() error {
	ctx := context.Background()
	return errors.Join(
		s.Master.client.Wait(ctx, 1, poll.Timeout).Err(),
		s.Replica.client.ConfigSet(ctx, "masterauth", "wrong").Err(),
		s.Replica.client.ClientKillByFilter(ctx, "TYPE", "master").Err(),
	)
}

// Failover kills the master, and returns once the sentinel has promoted the replica.
func (s *Sentinel) Failover() error {
	s.Master.Kill()
	return waitUntil("the replica's promotion", func() bool {
		master := s.client.GetMasterAddrByName(context.Background(), MasterName).Val()
		return len(master) == 2 && net.JoinHostPort(master[0], master[1]) == s.Replica.Addr()
	})
}

// Close stops all three processes.
func (s *Sentinel) Close() {
	if s.client != nil {
		s.client.Close()
	}
	for _, server := range []*Server{s.sentinel, s.Replica, s.Master} {
		if server != nil {
			server.Close()
		}
	}
}
