package main

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestTasksRunUntilTheCommandReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signalCtx, sendSignal := context.WithCancel(t.Context())
		var isStopped bool
		err := runWithTasks(signalCtx, func(ctx context.Context, tasks *taskGroup) error {
			tasks.startTask(func(ctx context.Context) error {
				<-ctx.Done()
				isStopped = true
				return nil
			})
			sendSignal()
			synctest.Wait()
			if ctx.Err() == nil || isStopped {
				t.Errorf("after the signal, the command's context has error %v and the task stopped: %t", ctx.Err(), isStopped)
			}
			return nil
		})
		if err != nil || !isStopped {
			t.Errorf("got error %v and stopped %t, expected nil and true", err, isStopped)
		}
	})
}

func TestTaskErrorEndsTheCommand(t *testing.T) {
	expected := errors.New("accept failed")
	err := runWithTasks(t.Context(), func(ctx context.Context, tasks *taskGroup) error {
		tasks.startTask(func(context.Context) error { return expected })
		<-ctx.Done()
		return ctx.Err()
	})
	if !errors.Is(err, expected) {
		t.Errorf("got %v, expected %v", err, expected)
	}
}
