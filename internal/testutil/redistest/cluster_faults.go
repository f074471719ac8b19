package redistest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// AddReplica adds a replica of c.Nodes[0], and returns once the Cluster would promote it.
// It lowers cluster-node-timeout to 2 s, so that a promotion follows soon after a fault.
func (c *Cluster) AddReplica() error {
	ctx, master := context.Background(), c.Nodes[0]
	replica, err := launch(master.options, "cluster-enabled yes\ncluster-replica-validity-factor 0\n")
	if err != nil {
		return err
	}
	c.Replica = replica
	nodes := append(slices.Clone(c.Nodes), replica)
	for _, node := range nodes {
		if err := node.client.Do(ctx, "CONFIG", "SET", "cluster-node-timeout", 2000, "repl-diskless-sync-delay", 0).Err(); err != nil {
			return err
		}
	}
	for _, node := range c.Nodes {
		if err := replica.client.ClusterMeet(ctx, loopback, fmt.Sprint(node.process.port)).Err(); err != nil {
			return err
		}
	}
	masterID := master.getNodeID()
	if err := waitUntil("CLUSTER REPLICATE to succeed", func() bool { return replica.client.ClusterReplicate(ctx, masterID).Err() == nil }); err != nil {
		return err
	}
	return waitUntil("the replica to synchronize and every node to list it", func() bool {
		isUnaware := func(node *Server) bool {
			replicas, _ := node.client.Do(ctx, "CLUSTER", "REPLICAS", masterID).Slice()
			return len(replicas) == 0
		}
		return !slices.ContainsFunc(nodes, isUnaware) && replica.hasReplicationInfo("master_link_status:up")
	})
}

// WaitForPromotion returns once c.Replica is a master.
func (c *Cluster) WaitForPromotion() error {
	return waitUntil("the replica's promotion", func() bool { return c.Replica.hasReplicationInfo("role:master") })
}

// StartMigration leaves key's slot MIGRATING from source to another master. finish moves its keys and reassigns it.
func (c *Cluster) StartMigration(source *Server, key string) (finish func() error, err error) {
	ctx := context.Background()
	target := c.Nodes[(slices.Index(c.Nodes, source)+1)%len(c.Nodes)]
	slot := int(source.client.ClusterKeySlot(ctx, key).Val())
	setSlot := func(node *Server, state string, peer *Server) error {
		return node.client.Do(ctx, "CLUSTER", "SETSLOT", slot, state, peer.getNodeID()).Err()
	}
	finish = func() error {
		for _, key := range source.client.ClusterGetKeysInSlot(ctx, slot, 1000).Val() {
			if err := source.client.Do(ctx, "MIGRATE", loopback, target.process.port, key, 0, 10000).Err(); err != nil {
				return err
			}
		}
		return errors.Join(setSlot(target, "NODE", target), setSlot(source, "NODE", target))
	}
	return finish, errors.Join(setSlot(target, "IMPORTING", source), setSlot(source, "MIGRATING", target))
}

func (s *Server) getNodeID() string { return s.client.ClusterMyID(context.Background()).Val() }

func (s *Server) hasReplicationInfo(field string) bool {
	return strings.Contains(s.client.Info(context.Background(), "replication").Val(), field)
}
