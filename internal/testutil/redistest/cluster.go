package redistest

import (
	"context"
	"fmt"
	"strings"
)

const (
	clusterNodes = 3
	clusterSlots = 16384
)

// Cluster is a Redis Cluster of three masters.
type Cluster struct {
	Nodes []*Server
	// Replica is nil until AddReplica. It keeps its name after a promotion.
	Replica *Server
}

// LaunchCluster returns once every node serves its third of the slots and reports cluster_state:ok. options[i] applies to node i.
func LaunchCluster(options ...Options) (*Cluster, error) {
	cluster := &Cluster{}
	if err := cluster.startNodes(append(options, make([]Options, clusterNodes)...)); err != nil {
		cluster.Close()
		return nil, err
	}
	return cluster, nil
}

func (c *Cluster) startNodes(options []Options) error {
	ctx := context.Background()
	for i := range clusterNodes {
		node, err := launch(options[i], "cluster-enabled yes\n")
		if err != nil {
			return err
		}
		c.Nodes = append(c.Nodes, node)
		first, next := i*clusterSlots/clusterNodes, (i+1)*clusterSlots/clusterNodes
		if err := node.client.ClusterAddSlotsRange(ctx, first, next-1).Err(); err != nil {
			return err
		}
		for _, earlier := range c.Nodes[:i] {
			if err := node.client.ClusterMeet(ctx, "127.0.0.1", fmt.Sprint(earlier.process.port)).Err(); err != nil {
				return err
			}
		}
	}
	return waitUntil("the cluster to form", func() bool {
		for _, node := range c.Nodes {
			if !strings.Contains(node.client.ClusterInfo(ctx).Val(), "cluster_state:ok") {
				return false
			}
		}
		return true
	})
}

// URL is the cluster's address as --redis-url takes it.
func (c *Cluster) URL() string {
	return fmt.Sprintf("%s+cluster://%s?addr=%s&addr=%s", c.Nodes[0].scheme(), c.Nodes[0].certificateAddr(), c.Nodes[1].Addr(), c.Nodes[2].Addr())
}

// Close stops every node.
func (c *Cluster) Close() {
	for _, node := range c.Nodes {
		node.Close()
	}
	if c.Replica != nil {
		c.Replica.Close()
	}
}
